_target_: distgnn.sampling.Neighbor
fanouts: null  # neighbors per node: a number, or one per layer with the input layer's first; -1 is all; null suits the graph
relation_fanouts: null  # other fanouts for some relations, such as {follows:[5,5]}
weighted: false  # draw in proportion to the edge weights, with replacement
temporal: false  # each example sees only what is strictly earlier than itself
latest: false  # with temporal: take the latest earlier edges, where the default draws uniformly
