"""Accuracy and speed beside peers. Each module prints a table of docs/figures.md."""
