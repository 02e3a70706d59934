# @package _global_
model:
  _target_: distgnn.models.NGCF
  hidden: 64  # width of the embeddings and of each layer
  layers: 3  # hops
  dropout: 0.0  # on each layer's output
  node_dropout: 0.0  # the share of nodes whose messages a layer drops
  normalize: false  # scale each layer's output to length one in the readout
train:
  dense_lr: 0.001
