"""One reader for each kind of source. Each takes a `Request` and gives `Rows` in chunks."""
