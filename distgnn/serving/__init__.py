"""Queries on a trained run, under the user's ids, and their output files."""
