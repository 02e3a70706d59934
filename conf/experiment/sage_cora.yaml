# @package _global_
defaults:
  - override /data: cora
  - override /task: classify
  - override /model: sage
data:
  normalize_features: true
model:
  hidden: 128
  aggregator: gcn
  input_dropout: 0.7
  dropout: 0.7
train:
  epochs: 120
  weight_decay: 0.0005
  patience: null
eval:
  every: 4
