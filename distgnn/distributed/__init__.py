"""The process group and its collectives, routing rows between ranks, sharded embeddings, and failed ranks."""
