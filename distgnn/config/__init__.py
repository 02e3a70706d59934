"""Overrides → conf/ → plain values → the typed options that they are checked against."""
