_target_: distgnn.sampling.Cluster
parts: null  # METIS parts; null is one per 1,000 nodes, and at least 64
parts_per_subgraph: 8  # at most
subgraphs_per_step: 4  # on all ranks together; make it a multiple of their number
