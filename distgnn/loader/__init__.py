"""The DataLoader: it deals each step to the ranks, samples in workers, and brings features to the device."""
