"""The exact layer-wise pass, and the export of its embeddings."""
