"""Shape and parameter-count rules, by family. To add one, write it in its family and list it in that file's RULES."""

from __future__ import annotations

from graphdsl.analysis.rules import arithmetic, core, merging, reshaping, sequences, spatial
from graphdsl.analysis.rules.step import Rule
from graphdsl.graph import PREPROCESS

RULES: dict[str, Rule] = {
    **core.RULES,
    **spatial.RULES,
    **reshaping.RULES,
    **merging.RULES,
    **arithmetic.RULES,
    **sequences.RULES,
}


def rule_for(name: str) -> Rule | None:
    return core.unchanged if name.startswith(PREPROCESS) else RULES.get(name)
