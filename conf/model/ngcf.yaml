# @package _global_
model:
  _target_: distgnn.models.NGCF
  hidden: 64  # width of each layer and of the embeddings; under gat, summed over the heads
  layers: 3  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2; for sage and gat 6 if neighbors in a small graph rarely share their class
  dropout: 0.0  # dropout probability on each layer's output
  node_dropout: 0.0  # the probability that a layer drops all messages of a node
  normalize: false  # scale each layer's output to unit length before concatenating them
train:
  dense_lr: 0.001
