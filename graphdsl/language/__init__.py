"""The spec language: YAML with positions, through the schema and expansion, to a Definition."""

from graphdsl.language.documents.document import bundled_specs
from graphdsl.language.documents.parser import read_value
from graphdsl.language.documents.yaml_text import write_yaml
from graphdsl.language.reader import read_spec

__all__ = ["bundled_specs", "read_spec", "read_value", "write_yaml"]
