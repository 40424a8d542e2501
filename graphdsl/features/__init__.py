"""Features turn columns into tensors, and predictions back. These names are what a plugin needs to add a kind."""

from graphdsl.core.feature import Column, Feature, Label, Suggestion, Template, option
from graphdsl.features.base import Encoder, RawValues
from graphdsl.features.kinds import register_feature

__all__ = ["Column", "Encoder", "Feature", "Label", "RawValues", "Suggestion", "Template", "option", "register_feature"]
