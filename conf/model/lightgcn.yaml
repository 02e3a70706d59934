_target_: distgnn.models.LightGCN
hidden: 128  # width of the embeddings
layers: 2  # hops
input_weight: 0.1  # of a node's own input in the mean over the layers; the paper's is 1
dropout: 0.0  # on each layer's output
