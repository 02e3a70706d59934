"""Building a Graph from a RawGraph: merging, splitting and writing."""
