# @package _global_
# Mines follow from clues many cells away, so this takes a deep model. Each step has the whole graph.
defaults:
  - override /data: minesweeper
  - override /task: classify
  - override /model: sage
model:
  residual: true
  layers: 16
  hidden: 32
  dropout: 0.3
sampler:
  fanouts: -1
train:
  batch_size: 5000
  epochs: 800
  lr: 0.02
  schedule: cosine
  warmup_steps: 20
  patience: null
  monitor: roc_auc
eval:
  every: 50
