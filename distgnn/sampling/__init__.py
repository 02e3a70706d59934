"""Samplers, which turn a step's number into its examples and their Blocks."""

from distgnn.sampling.cluster import ClusterSampler
from distgnn.sampling.ego import EgoSampler
from distgnn.sampling.neighbor import NeighborSampler
from distgnn.sampling.saint import SaintSampler

__all__ = ["ClusterSampler", "EgoSampler", "NeighborSampler", "SaintSampler"]
