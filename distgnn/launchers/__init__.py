"""Starting ranks, on this host or under torchrun or Slurm; their signals, failures and share of the machine."""
