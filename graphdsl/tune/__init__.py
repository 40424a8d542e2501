"""Search a spec's parameters with Optuna, and train the winner as an ordinary run."""
