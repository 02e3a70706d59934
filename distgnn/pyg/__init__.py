"""PyG's neighbor loaders, with its arguments and batches, on our kernels. They need no pyg-lib or torch-sparse."""

from distgnn.pyg.loaders import LinkNeighborLoader, NeighborLoader

__all__ = ["LinkNeighborLoader", "NeighborLoader"]
