"""Pictures as people have them, decoded to uint8 arrays of one size."""
