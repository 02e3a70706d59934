# @model gin
_target_: distgnn.sampling.EgoSampler
nodes: 16  # maximum nodes per subgraph, up to 512
steps: auto  # maximum length of a walk; auto: 4 × nodes
restart: 0.5  # the probability of returning to the seed before a step
positions: 8  # number of Laplacian eigenvectors of each subgraph to use as features
eval_draws: 4  # validation and the export average a node's embedding over this many subgraphs
