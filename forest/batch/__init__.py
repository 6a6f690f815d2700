"""Score files and Dask frames, a piece at a time.

A reader cuts an input into `Piece`s, a `PieceScorer` turns each into a table of
answers and a table of bad rows, and writers put those out in the input's order. `files`
runs that on the threads of one process, and `cluster` on Dask's workers.
"""
