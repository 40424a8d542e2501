"""One encoder for each feature. `base` says what they all do, and `planning` chooses among them."""
