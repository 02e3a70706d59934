# @package _global_
# Whether a trader on Bitcoin OTC (Kumar et al. 2016) distrusts another, from the ratings before. Add data.edges.
defaults:
  - override /data: tables
  - override /task: classify
  - override /model: gat
data:
  edge_label: label
  edge_features: [rating, label]
  split: time
sampler:
  temporal: true
  latest: true
  fanouts: 20
model:
  layers: 1
  hidden: 64
  heads: 4
  dropout: 0.1
  attention_dropout: 0.0
train:
  epochs: 10
  batch_size: 256
  lr: 0.01
  schedule: cosine
