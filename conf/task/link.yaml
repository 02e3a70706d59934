# @package _global_
# @targets pairs
task:
  _target_: distgnn.tasks.Link
  target: null  # the relation to predict, where there are several
  decoder: dot  # or directed, which scores u→v and v→u differently
  negatives: 1  # per example
  negative_sampling: uniform  # or popularity
  walk_length: 1  # positives are the ends of walks of up to this many edges
  l2: 0.0  # on the embeddings of each example's nodes
  positive_fraction: 0.2  # the share of a subgraph's edges that are examples, and hidden
train:
  lr: 0.003
