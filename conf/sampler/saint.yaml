_target_: distgnn.sampling.Saint
kind: walk  # node, edge or walk
budget: null  # nodes drawn per subgraph; null is half of the graph, and at most 20,000
walk_length: 2  # edges per walk
subgraphs_per_step: 2  # on all ranks together; make it a multiple of their number
coverage: 50  # presample until the subgraphs hold this many times the graph's nodes
clip: 2  # the largest factor on a message, which trades noise for bias; null is no limit
