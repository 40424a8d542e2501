"""What would flatter a score: copies of a row, rows already trained on, and inputs that hold the target."""
