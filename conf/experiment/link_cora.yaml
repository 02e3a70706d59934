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
  input_dropout: 0.7
  dropout: 0.5
task:
  walk_length: 3
  negatives: 5
train:
  epochs: 20
  batch_size: 512
  lr: 0.01
