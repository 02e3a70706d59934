# @package _global_
defaults:
  - override /data: lastfm
  - override /task: recommend
  - override /model: sage
model:
  layers: 1
task:
  negatives: 4
  l2: 0.001
train:
  epochs: 20
  batch_size: 4096
  lr: 0.03
  dense_lr: 0.003
  schedule: linear
eval:
  every: 2
