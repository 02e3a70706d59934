"""A regular package, so that no installed one named `tests` can hide it from the benchmarks."""
