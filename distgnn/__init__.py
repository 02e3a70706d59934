"""Distributed training of graph neural networks on sampled subgraphs."""
