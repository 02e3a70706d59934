"""`python -m benchmarks.gpu`: the checks and timings that need a GPU, in one command."""
