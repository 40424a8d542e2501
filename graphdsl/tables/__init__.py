"""From files to rows: sources, cells, dates and formulas. Nothing here knows of a model."""
