_target_: distgnn.models.LightGCN
hidden: 64  # width of the embeddings
layers: 3  # hops
dropout: 0.0  # on each layer's output
