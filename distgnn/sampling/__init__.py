"""Samplers, which turn a step's number into its Blocks and examples, and the loader that deals them to ranks."""

from distgnn.sampling.cluster import Cluster
from distgnn.sampling.neighbor import Neighbor
from distgnn.sampling.saint import Saint

__all__ = ["Cluster", "Neighbor", "Saint"]
