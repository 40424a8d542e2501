"""Follow each image's pixels to the layers that care about their range, so that nobody has to scale them by hand."""

from collections.abc import Mapping
from dataclasses import replace

from graphdsl import catalog
from graphdsl.core.diagnostics import Diagnostic, error
from graphdsl.core.graph import PREPROCESS, Call, Graph, Input, Layer, Obj, Ref, Value

_BYTES = (0.0, 255.0)
_RESCALERS = ("Rescaling", "Normalization", "ops.divide", "ops.multiply", "ops.true_divide", "ops.add", "ops.subtract")


def settle_pixels(graph: Graph, diagnostics: list[Diagnostic]) -> Graph:
    """An image that leads to an application is read as 0..255 and goes through its `preprocess_input`,
    and an image's range is the default `value_range` of the layers that it feeds."""
    images = {node.id: node for node in graph.inputs if any(feature.pixel_range for feature in node.read)}
    if not images:
        return graph
    reaching, rescaled = _follow(graph, images)
    applications = [call for call in graph.calls if call.layer.op.kind == "application" and reaching[call.id]]
    for call in applications:
        for identity in reaching[call.id]:
            images[identity] = _as_bytes(images[identity], call, diagnostics)
        if scaler := rescaled.get(call.id):
            message = f"{call.layer.op.name} takes pixels in 0..255, and {scaler.layer.op.name} changes them first"
            hint = "remove this step: the application's own `preprocess_input` is applied for you"
            diagnostics.append(error("pixel-range", message, scaler.origin, hint))
    layers: dict[Layer, Layer] = {}
    for call in graph.calls:
        ranges = {f.pixel_range for i in reaching[call.id] for f in images[i].read if f.pixel_range}
        if len(ranges) == 1 and call.id not in rescaled:
            layers.setdefault(
                call.layer, Layer(call.layer.name, _with_defaults(call.layer.op, {"value_range": min(ranges)}))
            )
    inputs = tuple(images.get(node.id, node) for node in graph.inputs)
    return replace(graph, inputs=inputs, calls=_rebuilt(graph, layers, applications))


def settle_layer_defaults(graph: Graph) -> Graph:
    """Give each feature's `layer_defaults` to the layers that it reaches, up to the first that learns."""
    sources = {node.id: node for node in graph.inputs if any(feature.layer_defaults for feature in node.read)}
    if not sources:
        return graph
    reaching, layers = _follow(graph, sources)[0], dict[Layer, Layer]()
    for call in graph.calls:
        offers = [feature.layer_defaults for source in reaching[call.id] for feature in sources[source].read]
        if offers and all(offer == offers[0] for offer in offers):
            layers.setdefault(call.layer, Layer(call.layer.name, _with_defaults(call.layer.op, offers[0])))
    return replace(graph, calls=_rebuilt(graph, layers, []))


def _follow(graph: Graph, images: Mapping[int, Input]) -> tuple[dict[int, set[int]], dict[int, Call]]:
    """By call: the images whose pixels reach it, and the step that has rescaled them on the way."""
    carried = {identity: {identity} for identity in images}
    reaching: dict[int, set[int]] = {}
    rescaled: dict[int, Call] = {}
    scalers: dict[int, Call] = {}
    for call in graph.calls:
        feeders = [ref.call for ref in call.refs if carried.get(ref.call)]
        reaching[call.id] = {identity for feeder in feeders for identity in carried[feeder]}
        if scaler := next((scalers[feeder] for feeder in feeders if feeder in scalers), None):
            rescaled[call.id] = scalers[call.id] = scaler
        elif call.layer.op.name in _RESCALERS and len(call.refs) == 1:
            scalers[call.id] = call
        if feeders and not _learns(call.layer.op):
            carried[call.id] = reaching[call.id]
    return reaching, rescaled


def _learns(op: Obj) -> bool:
    entry = catalog.lookup(op.kind, op.name)
    if entry is None or op.kind == "application":
        return True
    return any(name.endswith("_initializer") or name == "layer" for name in entry.parameters)


def _as_bytes(node: Input, application: Call, diagnostics: list[Diagnostic]) -> Input:
    for feature in node.read:
        if feature.pixel_range and feature.pixel_range != _BYTES and "range" in feature.origin.arg_spans:
            low, high = feature.pixel_range
            message = f"`{node.name}` is read as {low:g}..{high:g}, but {application.layer.op.name} takes 0..255"
            hint = "remove `range`: the application's own `preprocess_input` is applied for you"
            diagnostics.append(error("pixel-range", message, feature.origin.at("range"), hint))
    read = tuple(feature.with_pixel_range(_BYTES) for feature in node.read)
    return replace(node, read=read)


def _with_defaults(value: Value, defaults: Mapping[str, Value]) -> Value:
    if isinstance(value, tuple):
        return tuple(_with_defaults(item, defaults) for item in value)
    if not isinstance(value, Obj):
        return value
    arguments = {key: _with_defaults(item, defaults) for key, item in value.args.items()}
    if entry := catalog.lookup(value.kind, value.name):
        arguments |= {key: item for key, item in defaults.items() if key in entry.parameters and key not in arguments}
    return replace(value, args=arguments)


def _rebuilt(graph: Graph, layers: Mapping[Layer, Layer], applications: list[Call]) -> tuple[Call, ...]:
    next_id = max([node.id for node in graph.inputs] + [call.id for call in graph.calls]) + 1
    preprocessed = {call: identity for identity, call in enumerate(applications, next_id)}
    calls = []
    for call in graph.calls:
        arguments = call.arguments
        if call in preprocessed:
            op = Obj("op", PREPROCESS + call.layer.op.name.removeprefix("applications."), {}, call.origin)
            layer = Layer(f"{call.layer.name}_preprocess_{preprocessed[call] - next_id + 1}", op)
            calls.append(replace(call, id=preprocessed[call], layer=layer, arguments={"x": arguments["inputs"]}))
            arguments = {**arguments, "inputs": Ref(preprocessed[call])}
        calls.append(replace(call, layer=layers.get(call.layer, call.layer), arguments=arguments))
    return tuple(calls)
