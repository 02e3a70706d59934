"""The training loop, with its options, checkpoints and progress reports."""
