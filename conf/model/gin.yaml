# @package _global_
model:
  _target_: distgnn.models.GIN
  hidden: 64  # width of each layer, and of the embedding
  layers: 2  # hops
  dropout: 0.1  # after each layer
  input_dropout: 0.0  # before the first layer
train:
  lr: 0.003
