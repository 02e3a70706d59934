"""The backend for CPU tensors: numba kernels, whose results are the same bits at any number of threads."""
