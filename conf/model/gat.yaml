_target_: distgnn.models.GAT
hidden: 64  # width of each layer and of the embeddings; under gat, summed over the heads
layers: 2  # number of layers, which is the number of hops; auto: as many as sampler.fanouts lists, or else 2; for sage and gat 6 if neighbors in a small graph rarely share their class
heads: 8  # attention heads per layer
dropout: 0.3  # dropout probability before each layer
attention_dropout: 0.0  # dropout probability on the attention weights
residual: auto  # add each layer's input to its output, with LayerNorm before each layer, so that deep models train; auto: from 4 layers on
edge_features: true  # use the edge features, if the data has any
typed: true  # on a graph with several relations or node types, let the attention and the messages depend on them
