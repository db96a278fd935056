"""One reading, for a person to look at: in a terminal, on a full screen or as a chart."""
