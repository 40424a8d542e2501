"""The types that everything else passes around. Nothing here imports Keras or NumPy."""
