"""Training, which needs the `models` extra."""
