"""The read-only graph, its on-disk store, and the Block that samplers cut from it."""
