# @package _global_
model:
  _target_: distgnn.models.LightGCN
  hidden: 256  # width of each layer and of the embeddings; under gat, summed over the heads
  layers: auto  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2; for sage and gat 6 if neighbors in a small graph rarely share their class
  input_weight: 0.02  # weight of a node's own input in the mean over the layers
  dropout: 0.0  # dropout probability on each layer's output
inputs:
  start: spectral
  feature_gain: fit
train:
  epochs: auto
  lr: 0.008
  schedule: linear
  patience: 10
