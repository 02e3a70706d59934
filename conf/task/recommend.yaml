_target_: distgnn.tasks.Recommend
target: null  # the relation to recommend along, where there are several
loss: softmax  # softmax (sampled, on cosines) or bpr
negatives: null  # null is 1,024 shared by the batch for softmax, and 1 per example for bpr
negative_sampling: null  # uniform or popularity; null is popularity for softmax and uniform for bpr
temperature: 0.1  # of the softmax
l2: 0.0  # on the embeddings of each example's nodes
positive_fraction: 0.5  # the share of a subgraph's edges that are examples
k: [20]  # list lengths to measure
