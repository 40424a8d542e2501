"""Each format used as a program without graphdsl would use it, knowing only the file that describes it."""

import json

import numpy as np

from graphdsl.engine.libraries import tf

SUFFIXES = (".onnx", ".tflite", "")


def described(path):
    return json.loads((path / "interface.json" if path.is_dir() else path.with_name(f"{path.name}.json")).read_bytes())


def answers(path, columns):
    """Text comes back as `str` from every runtime."""
    types = {name: tensor["dtype"] for name, tensor in described(path)["inputs"].items()}
    feed = {name: np.array(list(columns[name]), object if kind == "string" else kind) for name, kind in types.items()}
    found = {".onnx": _onnxruntime, ".tflite": _litert, "": _serving_signature}[path.suffix](path, feed)
    text = np.vectorize(lambda cell: cell.decode() if isinstance(cell, bytes) else cell, otypes=[object])
    return {name: text(cells) if cells.dtype == object else cells for name, cells in found.items()}


def _onnxruntime(path, feed):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


def _litert(path, feed):
    from ai_edge_litert.interpreter import Interpreter

    feed = {name: np.char.encode(cells.astype(str)) if cells.dtype == object else cells for name, cells in feed.items()}
    return Interpreter(str(path)).get_signature_runner()(**feed)


def _serving_signature(path, feed):
    """As TensorFlow Serving does it: a session, and the tensors that the signature names."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
        outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
        return session.run(outputs, {signature.inputs[name].name: cells for name, cells in feed.items()})
