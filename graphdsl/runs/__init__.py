"""What happens around training: the run folder, scores, predictions and the report."""
