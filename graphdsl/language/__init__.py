"""The spec language: YAML with positions, through the schema and expansion, to a Definition."""

from graphdsl.language.document import bundled_specs
from graphdsl.language.reader import read_spec
from graphdsl.language.scalars import write_yaml
from graphdsl.language.source import read_value

__all__ = ["bundled_specs", "read_spec", "read_value", "write_yaml"]
