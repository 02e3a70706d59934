# @package _global_
# @targets pairs
# @model lightgcn
task:
  _target_: distgnn.tasks.Recommend
  target: null  # the relation to recommend along, where there are several
  loss: softmax  # softmax (sampled, on cosines) or bpr
  negatives: null  # null is 1,024 shared by the batch for softmax, and 1 per example for bpr
  negative_sampling: null  # uniform or popularity; null is popularity for softmax and uniform for bpr
  negative_power: 0.5  # popularity draws an item in proportion to its training pairs to this power
  hardest: false  # bpr: learn only from the highest-scoring of an example's negatives
  temperature: null  # over the cosines; null suits the number of items, or under bpr keeps the dot product
  popularity_power: fit  # embeddings get the length (1 + training pairs)^this; fit: on validation; auto: by formula; null: the model's
  new_item_prior: auto  # the training pairs that an item with features and none is taken to have; auto is the mean
  l2: 0.0  # on the embeddings of each example's nodes
  positive_fraction: 0.5  # the share of a subgraph's edges that are examples
  whole_below: 1000000  # in a graph with fewer edges, sampler.fanouts=null takes all neighbors
  k: [20]  # list lengths to measure
  measure_fallback: true  # measure users with neither edge nor features on the popular items, which they are served
eval:
  monitor_sample: 5000
train:
  lr: 0.02
  patience: 4
