# @package _global_
model:
  _target_: distgnn.models.Relational
  hidden: 64  # width of each layer and of the embeddings; under gat, summed over the heads
  layers: auto  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2; for sage and gat 6 if neighbors in a small graph rarely share their class
  dropout: 0.5  # dropout probability after each layer
inputs:
  init: 0.5
train:
  lr: 0.003
  weight_decay: auto
  patience: 5
