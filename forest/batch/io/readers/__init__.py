"""One module for each file format.

Each has a `read` that yields `Pieces`, a `read_names` that yields lists of the file's
columns, and the `DAMAGE_ERRORS` that these may raise.
"""
