"""A trained model and its fitted features as one ONNX file, TFLite file or SavedModel. `exporting` is the way in."""
