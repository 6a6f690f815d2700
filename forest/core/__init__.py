"""A model as plain data: its trees, its input, its output and its preprocessing."""
