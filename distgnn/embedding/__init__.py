"""Embedding tables sharded by row over the ranks: routing, and the row optimisers."""
