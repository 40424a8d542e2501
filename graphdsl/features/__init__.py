"""Features turn columns into tensors, and predictions back. These names are what a plugin needs to add a kind."""

from graphdsl.core.feature import Column, Feature, Label, Suggestion, Template, option
from graphdsl.features.base import Encoder, RawValues, cells
from graphdsl.features.cell_files import BadFile, FileFeature, decoded_files, files_of
from graphdsl.features.kinds import register_feature

__all__ = [
    "BadFile",
    "Column",
    "Encoder",
    "Feature",
    "FileFeature",
    "Label",
    "RawValues",
    "Suggestion",
    "Template",
    "cells",
    "decoded_files",
    "files_of",
    "option",
    "register_feature",
]
