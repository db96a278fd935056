"""Reports on lenses, probes and steering."""
