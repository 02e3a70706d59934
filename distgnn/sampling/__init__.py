"""Samplers, which turn a step's number into its examples and their Blocks."""

from distgnn.sampling.cluster import ClusterSampler
from distgnn.sampling.ego import EgoSampler
from distgnn.sampling.neighbor import NeighborSampler
from distgnn.sampling.saint import SaintSampler

# The names that configurations and stored runs have as `_target_`.
Cluster, Neighbor, Saint = ClusterSampler, NeighborSampler, SaintSampler

__all__ = ["Cluster", "ClusterSampler", "EgoSampler", "Neighbor", "NeighborSampler", "Saint", "SaintSampler"]
