"""Build a graph into a Keras model, freeze its layers, and load weights into it."""
