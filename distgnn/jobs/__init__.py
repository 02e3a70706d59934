"""What the commands do: train into a run folder, sweep, and use a trained run."""
