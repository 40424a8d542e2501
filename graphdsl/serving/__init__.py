"""From records to a model's answers, and from answers to files."""
