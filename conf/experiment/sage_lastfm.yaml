# @package _global_
defaults:
  - override /data: lastfm
  - override /task: recommend
  - override /model: sage
model:
  layers: 1
task:
  negative_power: 1
  popularity_power: auto
  whole_below: 0
train:
  epochs: 12
  batch_size: 4096
  lr: 0.03
  dense_lr: 0.003
  schedule: linear
  patience: null
eval:
  every: 2
  monitor_sample: null
