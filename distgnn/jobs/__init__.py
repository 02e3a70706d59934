"""Jobs on a run folder: training, sweeps, the export and queries."""
