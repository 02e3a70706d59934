_target_: distgnn.sampling.Cluster
parts: null  # METIS parts; null is one per 1,000 nodes, and at least 64
parts_per_subgraph: null  # at most; null is half of the parts, or as many as hold 20,000 nodes
subgraphs_per_step: 2  # on all ranks together; make it a multiple of their number
