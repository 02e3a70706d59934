"""The one training loop, and what it needs: options, checkpoints, signals and reports."""
