_target_: distgnn.models.LightGCN
hidden: 64  # width of the embeddings
layers: 3  # number of layers, which is the number of hops
input_weight: 1  # weight of a node's own input in the mean over the layers
dropout: 0.0  # dropout probability on each layer's output
