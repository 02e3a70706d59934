# @package _global_
# @targets pairs
# @events true
# @model lightgcn
task:
  _target_: distgnn.tasks.Recommend
  target: null  # the relation to recommend along, if there are several
  in_order: auto  # a user is the weighted sum of their latest items, and each pair is predicted from those before it; auto: if the log has times, the sampler is neighbor, and no other relation reaches the users
  loss: softmax  # softmax (sampled, on cosines) or bpr
  negatives: auto  # number of negatives; auto: 1,024 shared by the batch under softmax, and 1 per example under bpr
  negative_sampling: auto  # uniform or popularity; auto: popularity under softmax, and uniform under bpr
  negative_power: 0.75  # under popularity sampling, an item is drawn in proportion to its number of training pairs to this power
  hardest: false  # under bpr: learn only from the highest-scoring of an example's negatives
  temperature: auto  # cosines are divided by this; auto: chosen from the number of items under softmax, and the plain dot product under bpr
  popularity_power: fit  # embeddings are scaled to the length (1 + training pairs)^this; fit: fitted on validation data, and on a log with times added to the score instead; auto: by a formula; null: not scaled
  new_item_prior: auto  # the number of training pairs to assume for an item that has features but no pair; auto: the mean over the other items
  l2: 0.0  # L2 penalty on the embeddings of each example's nodes
  positive_fraction: 0.5  # under cluster and saint: the share of a subgraph's edges that become positives
  whole_below: 1000000  # on a graph with fewer edges than this, sampler.fanouts=auto takes all neighbors
  k: [20]  # list lengths for the metrics
eval:
  monitor_sample: 5000
train:
  lr: 0.02
  patience: 4
