_target_: distgnn.models.GAT
hidden: 64  # width of each layer, over all heads
layers: 2  # hops
heads: 8  # per layer
dropout: 0.3  # before each layer
attention_dropout: 0.0  # on the attention weights
edge_features: true  # use the edge features, where the data has them
