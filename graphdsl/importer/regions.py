"""Fold the parts of a graph that could become blocks into single steps, and spread out those that do not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from graphdsl.core.graph import in_order
from graphdsl.importer.outline import Body, Node, Port, Step

_LARGEST_CONE = 48
_MOST_CONE_INPUTS = 3


def nest_regions(body: Body) -> None:
    """Make a step of each region with one way in and one way out, innermost first, so that chains run through it."""
    readers = body.readers()
    above: dict[Node, Port | None] = dict.fromkeys(body.inputs)  # the last tensor that every path to a node passes
    depth: dict[Node, int] = dict.fromkeys(body.inputs, 0)
    for node in body.nodes:
        entry = above[node] = _meeting(node.sources, above, depth)
        depth[node] = depth[entry.node] + 1 if entry else 0
        if entry is None or node.continues or node.steps[-1].several:
            continue
        inside = in_order([node], lambda each: (port.node for port in each.sources if port != entry))  # noqa: B023
        reads = Counter(port.node for each in inside for port in each.sources)
        if all(reads[each] == readers[each] for each in inside[:-1]):
            readers[entry.node] -= reads[entry.node] - 1
            _nest(inside, [entry])
    body.join_chains()


def _meeting(ports: list[Port], above: dict[Node, Port | None], depth: dict[Node, int]) -> Port | None:
    pending: set[Port | None] = set(ports)
    while len(pending) > 1 and None not in pending:
        deepest = max((port for port in pending if port), key=lambda port: depth[port.node])
        pending = pending - {deepest} | {above[deepest.node]}
    return None if None in pending else pending.pop()


def _nest(inside: list[Node], entries: list[Port]) -> None:
    """Replace nodes, of which the last is the way out, with one step."""
    inputs = {entry: Port(Node()) for entry in entries}
    last = inside[-1]
    inner = Node(last.sources, last.steps)
    for node in (*inside[:-1], inner):
        node.sources = [inputs.get(port, port) for port in node.sources]
    body = Body([port.node for port in inputs.values()], [Port(inner)])
    body.join_chains()
    last.sources, last.steps = entries, [Step("nest", body=body)]


def nest_cones(body: Body, shape: Callable[[Step], Hashable]) -> None:
    """Make a step of each recurring region that has several ways in, such as a cell that reads the two before it."""
    nodes, readers = body.nodes, body.readers()
    places = {node: at for at, node in enumerate(nodes)}
    chains = {node: tuple(map(shape, node.steps)) for node in nodes}
    alike: dict[Hashable, list[tuple[list[Node], list[Port]]]] = defaultdict(list)
    for node in nodes:
        for inside, entries in _cones(node, readers, places) if not node.steps[-1].several else ():
            numbers = {port: -at for at, port in enumerate(entries, 1)}
            wires = {each: at for at, each in enumerate(inside)}
            form = tuple(
                (chains[each], tuple(numbers.get(port) or (wires[port.node], port.at) for port in each.sources))
                for each in inside
            )
            alike[form].append((inside, entries))

    taken: set[Node] = set()

    def apart(cones: list[tuple[list[Node], list[Port]]]) -> list[tuple[list[Node], list[Port]]]:
        chosen, claimed = [], set(taken)
        for inside, entries in cones:
            if claimed.isdisjoint(inside):
                chosen.append((inside, entries))
                claimed.update(inside)
        return chosen

    def saving(cones: list[tuple[list[Node], list[Port]]]) -> int:
        return (len(apart(cones)) - 1) * (len(cones[0][0]) - 1)

    for cones in sorted((cones for cones in alike.values() if len(cones) > 1), key=saving, reverse=True):
        if saving(cones) > 1:
            for inside, entries in apart(cones):
                taken.update(inside)
                _nest(inside, entries)
    body.join_chains()


def _cones(last: Node, readers: Counter[Node], places: dict[Node, int]) -> Iterator[tuple[list[Node], list[Port]]]:
    """Ever larger sets of nodes that nothing but `last` is read out of, each with the tensors that go into it."""
    members, reads = {last}, Counter(port.node for port in last.sources)
    while len(members) < _LARGEST_CONE:
        free = [node for node, count in reads.items() if node.steps and node not in members and count == readers[node]]
        if not free:
            return
        nearest = max(free, key=places.__getitem__)
        members.add(nearest)
        reads.update(port.node for port in nearest.sources)
        if len(reads.keys() - members) <= _MOST_CONE_INPUTS:
            inside = in_order([last], lambda node: (port.node for port in node.sources if port.node in members))
            entries = dict.fromkeys(port for node in inside for port in node.sources if port.node not in members)
            yield inside, list(entries)


def spread_nests(body: Body) -> None:
    """Put the nodes of every nest back among the body's own."""
    moved: dict[Port, Port] = {}

    def spread(steps: list[Step], sources: list[Port]) -> list[Port]:
        """The ports that the chain ends in; for a plain step, only its first."""
        for at, step in enumerate(steps):
            sources = sources[:1] if at else sources
            if step.body:
                moved.update(zip(map(Port, step.body.inputs), sources, strict=True))
                sources = place(step.body)
            else:
                sources = [Port(Node(sources, [step]))]
        return sources

    def place(inner: Body) -> list[Port]:
        for node in inner.nodes:
            ends = spread(node.steps, [now(port) for port in node.sources])
            moved.update({Port(node, at): end for at, end in enumerate(ends)})
        return [now(port) for port in inner.outputs]

    def now(port: Port) -> Port:
        return moved.get(port) or Port(moved.get(Port(port.node), port).node, port.at)

    body.outputs = place(body)
    body.join_chains()
