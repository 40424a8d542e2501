"""One module for each kind of feature."""
