_target_: distgnn.sampling.NeighborSampler
fanouts: auto  # neighbors per node: one number, or a list with the input layer first; -1 takes all; auto: chosen from the size of the graph, and 10 of the latest
relation_fanouts: null  # different fanouts for some relations, such as {follows:[5,5]}
weighted: false  # draw in proportion to the edge weights, with replacement
temporal: auto  # let each example see only edges that are strictly earlier than itself; auto: if the examples have times (not under recommend, which has task.in_order)
latest: auto  # under temporal sampling: take the latest edges instead of a uniform sample; auto: for a table of examples
