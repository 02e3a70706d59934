# @package _global_
# The paper's size, and its loss on cosines.
# The settings were chosen with train.refit=false, which keeps the validation data apart.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: ngcf
sampler:
  fanouts: 15
task:
  loss: bpr
  negatives: 16
  hardest: true
  temperature: 0.2
  popularity_power: auto
train:
  epochs: 3
  batch_size: 4096
  lr: 0.02
  dense_lr: 0.0005
  schedule: linear
  refit: only
