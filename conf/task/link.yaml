# @package _global_
# @targets pairs
task:
  _target_: distgnn.tasks.Link
  target: null  # the relation to predict, if there are several
  decoder: dot  # dot; directed, to score u→v and v→u differently; or distmult or complex, to predict all relations at once. Under data.relation without task.target, the default is complex
  negatives: auto  # number of negatives; auto: 1 per edge, and 2,048 shared by the batch under distmult and complex
  negative_sampling: uniform  # how negatives are drawn: uniform or popularity
  walk_length: 1  # positives are the ends of random walks of up to this many edges
  l2: 0.0  # L2 penalty on the embeddings of each example's nodes
  n3: 0.08  # under distmult and complex: penalty on the cubes of each triple's embeddings and relation
  positive_fraction: 0.2  # under cluster and saint: the share of a subgraph's edges that become positives and pass no messages
train:
  lr: 0.003
