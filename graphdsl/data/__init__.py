"""From a user's files to a model's tensors, and back.

`dataset.read_dataset` reads and splits the rows once. `Dataset.prepare` fits the features to the training rows, and
gives each part as compact arrays or a stream. `fitted.Features` is what a run keeps: it encodes batches and decodes
answers, and `new_rows` reads more data under it. Only `encode`, `decode` and a stream import TensorFlow.
"""
