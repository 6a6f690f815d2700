"""Score on a Dask cluster."""
