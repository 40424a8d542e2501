"""YAML files as values that remember where they were written, with includes and overrides applied."""
