# @package _global_
defaults:
  - override /data: cora
  - override /task: classify
  - override /model: gat
data:
  normalize_features: true
model:
  dropout: 0.75
  attention_dropout: 0.6
train:
  epochs: 200
  weight_decay: 0.002
  patience: null
eval:
  every: 4
