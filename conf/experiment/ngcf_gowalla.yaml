# @package _global_
# The settings were chosen with train.refit=false, which keeps the validation data apart.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: ngcf
sampler:
  fanouts: 20
task:
  temperature: 0.1
train:
  epochs: 5
  batch_size: 8192
  lr: 0.03
  dense_lr: 0.002
  schedule: linear
  refit: only
