"""Whole jobs that join several readers or models."""
