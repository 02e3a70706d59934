"""`data=database`: a snapshot of its tables, their keys and times, and the graph that these make."""
