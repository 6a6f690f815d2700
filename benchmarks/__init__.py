"""Time forest beside its peers. Run `python run.py benchmark --help`."""
