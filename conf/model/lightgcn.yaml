# @package _global_
model:
  _target_: distgnn.models.LightGCN
  hidden: 128  # width of the embeddings
  layers: null  # hops; null is as many as the sampler has fanouts for, or 2
  input_weight: 0.4  # of a node's own input in the mean over the layers
  dropout: 0.0  # on each layer's output
inputs:
  start: spectral
train:
  epochs: auto
  batch_size: auto
  lr: 0.015
  schedule: linear
  patience: 10
