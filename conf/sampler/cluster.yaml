_target_: distgnn.sampling.ClusterSampler
parts: auto  # number of METIS parts; auto: one per 1,000 nodes, and at least 64
parts_per_subgraph: auto  # maximum parts per subgraph; auto: half of the parts, or fewer if those would hold over 20,000 nodes
subgraphs_per_step: 2  # subgraphs per step, summed over all ranks; make it a multiple of their number
