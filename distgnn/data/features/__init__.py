"""Columns and graph structure, encoded as node and edge features."""
