"""Score files, streams and Dask frames, a piece at a time.

A reader cuts an input into `Piece`s, a `PieceScorer` turns each into a table of
predictions and a table of bad rows, and writers put those out in the input's order. A
`Job` runs that on the threads of one process, and `dask` on Dask's workers.
"""
