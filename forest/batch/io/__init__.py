"""Find, read and write users' data files."""
