"""The reference backend: torch's own operations, on any device."""
