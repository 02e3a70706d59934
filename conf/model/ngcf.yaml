# @package _global_
model:
  _target_: distgnn.models.NGCF
  hidden: 64  # width of the embeddings and of each layer
  layers: 3  # number of layers, which is the number of hops
  dropout: 0.0  # dropout probability on each layer's output
  node_dropout: 0.0  # the probability that a layer drops all messages of a node
  normalize: false  # scale each layer's output to unit length before concatenating them
train:
  dense_lr: 0.001
