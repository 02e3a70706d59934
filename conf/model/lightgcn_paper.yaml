_target_: distgnn.models.LightGCN
hidden: 64  # width of the embeddings
layers: 3  # hops
input_weight: 1  # of a node's own input in the mean over the layers
dropout: 0.0  # on each layer's output
