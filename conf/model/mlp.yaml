_target_: distgnn.models.MLP
hidden: 64  # width of each layer
layers: 2  # number of linear layers
dropout: 0.5  # dropout probability between layers
