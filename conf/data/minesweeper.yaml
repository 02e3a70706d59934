_target_: distgnn.data.Minesweeper
fold: 0  # which of the ten published splits to use, from 0
seed: 0  # random seed of the split
val_fraction: 0.1  # share held out for validation, unless the data has its own validation split
test_fraction: 0.1  # share held out for the test, unless the data has its own split
directed: false  # true: messages go from source to destination only
self_loops: false  # add a loop at every node; loops in the input are always dropped
normalize_features: false  # divide each node's features by their L1 norm
labels_per_class: null  # train on only this many labelled nodes per class
degree_encoding: 0  # add this many features that encode a node's degree
laplacian_positions: 0  # add this many Laplacian eigenvectors as features
feature_dtype: float32  # or float16, which stores the nodes' features in half the space
memory_gb: 4  # for preparing the graph; what does not fit is worked on in files under the cache
