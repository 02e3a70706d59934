"""Each module is one side of the comparison, and each of its public functions a piece of work (see spec.py)."""
