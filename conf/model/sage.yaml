_target_: distgnn.models.SAGE
hidden: 64  # width of each layer and of the embeddings; under gat, summed over the heads
layers: auto  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2; for sage and gat 6 if neighbors in a small graph rarely share their class
dropout: 0.5  # dropout probability between layers
input_dropout: 0.0  # dropout probability before the first layer
aggregator: mean  # how neighbors are aggregated: mean, gcn, sum or pool
combine: present  # how a node's relations are combined: present, the mean over those in which it has edges; or the sum, mean or max over all that lead to its type
bases: auto  # make each relation's matrix a mixture of this many shared ones; 0: each has its own; auto: 16 above 256 relations
layer_norm: false  # apply LayerNorm between layers; residual layers always do
normalize: false  # scale the output to unit length
residual: auto  # add each layer's input to its output, with LayerNorm before each layer, so that deep models train; auto: from 4 layers on
edge_features: true  # use the edge features, if the data has any
