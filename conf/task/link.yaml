# @package _global_
# @targets pairs
task:
  _target_: distgnn.tasks.Link
  target: null  # the relation to predict, if there are several
  decoder: dot  # dot, or directed to score u→v and v→u differently
  negatives: 1  # negatives per positive edge
  negative_sampling: uniform  # how negatives are drawn: uniform or popularity
  walk_length: 1  # positives are the ends of random walks of up to this many edges
  l2: 0.0  # L2 penalty on the embeddings of each example's nodes
  positive_fraction: 0.2  # under cluster and saint: the share of a subgraph's edges that become positives and pass no messages
train:
  lr: 0.003
