# @model gin
_target_: distgnn.sampling.EgoSampler
nodes: 16  # the most that an example's subgraph has, up to 512
steps: null  # the most that a walk takes; null is 4 per node
restart: 0.5  # the probability of returning to the seed before a step
positions: 8  # Laplacian eigenvectors of each subgraph, as inputs
eval_draws: 4  # validation and the export take the mean embedding of this many subgraphs
