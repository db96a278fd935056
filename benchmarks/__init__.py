"""Accuracy and speed beside peers. docs/figures.md has the figures that a user would decide by."""
