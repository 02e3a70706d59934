_target_: distgnn.sampling.SaintSampler
kind: walk  # what is drawn to make a subgraph: node, edge or walk
budget: auto  # nodes drawn per subgraph; auto: half of the graph, and at most 20,000
walk_length: 2  # edges per walk
subgraphs_per_step: 2  # subgraphs per step, summed over all ranks; make it a multiple of their number
coverage: 50  # estimate the normalisation from subgraphs that together hold this many times the graph's nodes
clip: 2  # cap on a message's normalisation factor, which trades variance for bias; null: no cap
