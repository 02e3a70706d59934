# @package _global_
# The encoder has the shape of sage_cora's, which can start from it.
defaults:
  - override /data: cora
  - override /task: link
  - override /model: sage
data:
  normalize_features: true
model:
  hidden: 128
  aggregator: gcn
  dropout: 0.2
task:
  walk_length: 3
train:
  epochs: 10
  batch_size: 512
  lr: 0.01
