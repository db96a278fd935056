"""Readings and audits for people to look at: in a terminal, a chart, a page or a table."""
