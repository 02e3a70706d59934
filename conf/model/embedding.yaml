# @package _global_
model:
  _target_: distgnn.models.Embedding
  hidden: 512  # width of each layer and of the embeddings; under gat, summed over the heads
  dropout: 0.0  # dropout probability on each layer's output
train:
  epochs: auto
  lr: 0.2
  dense_lr: 0.05
  table_optimizer: adagrad
  schedule: linear
eval:
  every: 5
  monitor_sample: 5000
