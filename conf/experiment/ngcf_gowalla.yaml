# @package _global_
# The settings were chosen with train.refit=false, which keeps the validation data apart.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: ngcf
model:
  hidden: 128
task:
  temperature: 0.1
  popularity_power: 0.23  # 0.14 to 0.24 validate alike; the model's own lengths grow with this power
  negative_power: 1
train:
  epochs: 8
  batch_size: 8192
  lr: 0.02
  dense_lr: 0.0005
  schedule: linear
  refit: only
