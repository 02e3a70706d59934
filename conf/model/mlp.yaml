_target_: distgnn.models.MLP
hidden: 64  # width of each layer
layers: 2  # linear maps
dropout: 0.5  # between layers
