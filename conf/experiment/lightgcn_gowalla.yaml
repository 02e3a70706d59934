# @package _global_
# The settings were chosen with train.refit=false, which keeps the validation data apart.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: lightgcn_paper
model:
  hidden: 128
task:
  temperature: 0.1
  negative_power: 1
  popularity_power: auto
train:
  epochs: 12
  batch_size: 8192
  lr: 0.025
  schedule: linear
  refit: only
