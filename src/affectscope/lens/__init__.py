"""Mood inside a language model, read with the Jacobian lens and no labels."""
