"""distgnn beside its peers. `python -m benchmarks --help` lists the rows; docs/benchmarks.md gives the method."""
