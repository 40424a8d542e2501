"""Train a spec stage by stage, score it, and write its run."""
