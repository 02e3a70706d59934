"""The exact layer-wise pass, the sampled pass, and the export of their embeddings."""
