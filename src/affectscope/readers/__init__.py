"""What measures a turn. `registry.load_reader` makes a reader from its name and settings."""
