_target_: distgnn.sampling.NeighborSampler
fanouts: auto  # neighbors per node: one number, or a list with the input layer first; -1 takes all; auto: chosen from the size of the graph
relation_fanouts: null  # different fanouts for some relations, such as {follows:[5,5]}
weighted: false  # draw in proportion to the edge weights, with replacement
temporal: false  # let each example see only edges that are strictly earlier than itself
latest: false  # with temporal=true: take the latest edges instead of a uniform sample
