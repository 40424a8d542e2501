"""Names in an order in which each can be worked out, however long a chain they form."""

from collections.abc import Mapping, Sequence


def needs_first(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """The names as written, but each after those that it needs. Unlike `graphlib`, this orders a cycle too."""
    order: list[str] = []
    entered: set[str] = set()
    stack = [("", iter(needs))]
    while stack:
        following = next((name for name in stack[-1][1] if name in needs and name not in entered), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            entered.add(following)
            stack.append((following, iter(needs[following])))
    return order[:-1]
