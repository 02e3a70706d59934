# @package _global_
# @targets unlabelled
defaults:
  - override /sampler: ego

task:
  _target_: distgnn.tasks.Contrast
  temperature: 0.1  # over the cosines
train:
  epochs: 20
  batch_size: 256
  patience: 3
