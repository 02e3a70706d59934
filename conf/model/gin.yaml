# @package _global_
model:
  _target_: distgnn.models.GIN
  hidden: 64  # width of each layer and of the embeddings; under gat, summed over the heads
  layers: 2  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2; for sage and gat 6 if neighbors in a small graph rarely share their class
  dropout: 0.1  # dropout probability after each layer
  input_dropout: 0.0  # dropout probability before the first layer
  degree: true  # under sampler=ego, add the seed's log degree straight to its embedding, which helps with few labels
train:
  lr: 0.003
