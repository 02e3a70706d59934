_target_: distgnn.models.SAGE
hidden: 64  # width of each layer and of the embeddings; under gat, summed over the heads
layers: 2  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2
dropout: 0.5  # dropout probability between layers
input_dropout: 0.0  # dropout probability before the first layer
aggregator: mean  # how neighbors are aggregated: mean, gcn, sum or pool
combine: sum  # how the relations that reach a node are combined: sum, mean or max
layer_norm: false  # apply LayerNorm between layers; residual layers always do
normalize: false  # scale the output to unit length
residual: false  # add each layer's input to its output, with LayerNorm before each layer, so that deep models train
edge_features: true  # use the edge features, if the data has any
