"""How far one spec may expand."""

import itertools
from collections.abc import Callable, Collection

from graphdsl.core.diagnostics import GraphdslError, Origin, Span, error

MAX_LAYERS = 100_000
MAX_BLOCK_DEPTH = 50
MAX_WORK = 5_000_000
WORK_PER_STEP = 10

_MOST_NAMES_SEARCHED = 200_000


class LimitError(GraphdslError):
    """Past a limit on the whole spec. It is no SpecError, since reading goes on after those."""


def require_few_layers(count: int, origin: Origin) -> None:
    if count > MAX_LAYERS:
        raise LimitError(error("too-large", f"a model may have at most {MAX_LAYERS:,} layers", origin))


def require_shallow(depth: int, origin: Origin) -> None:
    if depth > MAX_BLOCK_DEPTH:
        hint = "a block that uses itself needs a `when` that ends it"
        raise LimitError(error("too-large", f"steps nest more than {MAX_BLOCK_DEPTH} deep here", origin, hint))


class Budget:
    """Bounds the work of one spec, which nested repeats and large lists could multiply without end."""

    def __init__(self) -> None:
        self.spent = 0
        self._searches_left = _MOST_NAMES_SEARCHED
        self._hints: dict[tuple[str, Span], str | None] = {}

    def spend(self, work: int, origin: Origin | Span) -> None:
        self.spent += work
        if self.spent > MAX_WORK:
            message = f"this spec expands to more than {MAX_WORK:,} steps and values"
            raise LimitError(error("too-large", message, origin))

    def hint(
        self, search: Callable[[str, list[str]], str | None], word: str, span: Span, *groups: Collection[str]
    ) -> str | None:
        """A search of these names for the word, made once for a place, and not at all after hundreds of others."""
        if (word, span) not in self._hints and self._searches_left > 0:
            self._searches_left -= sum(map(len, groups))
            self._hints[word, span] = search(word, list(dict.fromkeys(itertools.chain(*groups))))
        return self._hints.get((word, span))
