"""Runs PTX, the assembly that Triton emits for a GPU, with NumPy.

It sees what Triton's interpreter cannot: the layouts, vector accesses, shuffles and barriers that the compiler chose.
It knows only the instructions that our kernels need, and says nothing of ptxas, the driver or time.
"""
