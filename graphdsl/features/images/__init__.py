"""Pictures as people have them, decoded to arrays of one size within 0..255."""
