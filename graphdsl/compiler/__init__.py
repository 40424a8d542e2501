"""What a graph can become: a Keras model, a diagram or Python; and the way back from a Keras model."""
