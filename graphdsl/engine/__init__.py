"""Quick training and prediction for any Keras model. Only `startup` can be imported without loading TensorFlow."""
