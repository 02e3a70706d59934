_target_: distgnn.sampling.Cluster
parts: null  # number of METIS parts; null: one per 1,000 nodes, and at least 64
parts_per_subgraph: null  # maximum parts per subgraph; null: half of the parts, or fewer if those would hold over 20,000 nodes
subgraphs_per_step: 2  # subgraphs per step, summed over all ranks; make it a multiple of their number
