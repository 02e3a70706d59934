_target_: distgnn.models.SAGE
hidden: 64  # width of each layer
layers: 2  # hops
dropout: 0.5  # between layers
input_dropout: 0.0  # before the first layer
aggregator: mean  # mean, gcn, sum or pool
combine: sum  # sum, mean or max, over the relations that reach a node
layer_norm: false  # between layers
normalize: false  # scale the output to length one
edge_features: true  # use the edge features, where the data has them
