"""The backend for GPUs: Triton kernels. Only `choice` imports it, since Triton is optional."""
