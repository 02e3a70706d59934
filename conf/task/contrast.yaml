# @package _global_
# @targets unlabelled
defaults:
  - override /sampler: ego

task:
  _target_: distgnn.tasks.Contrast
  temperature: 0.1  # cosines are divided by this
  feature_dropout: 0.5  # the share of node features that each subgraph drops, so that they do not give its seed away
train:
  epochs: 20
  batch_size: 256
  patience: 3
