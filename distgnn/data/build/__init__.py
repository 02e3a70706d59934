"""A RawGraph is merged, split and stored as a Graph."""
