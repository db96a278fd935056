"""Risks that a team teaches from its own examples, on top of the shipped model."""
