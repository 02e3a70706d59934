"""Models and layers that were written for PyG or DGL, as `Model`s.

A stock model is a module with `forward(x, edge_index)` or `forward(x_dict, edge_index_dict)`. It is cut into layers at
its hops: `tracing` finds them, `replay` runs one layer, and `model` checks the result against the plain forward pass.
"""
