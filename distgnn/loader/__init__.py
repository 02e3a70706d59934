"""The DataLoader: it divides each batch among the ranks, samples in workers, and fetches features."""
