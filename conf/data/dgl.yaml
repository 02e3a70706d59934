_target_: distgnn.data.DGL
path: null  # a file written by dgl.save_graphs
dataset: null  # instead of a file: a class in dgl.data, such as CoraGraphDataset
dataset_args: null  # a mapping of arguments for that class
index: 0  # which graph of the file or data set
features: null  # the node field with features; null: feat or another usual name; none: no features
label: null  # the node or edge field with labels; null: label
weight: null  # the edge field with weights; null: weight or w
edge_features: null  # the edge field with features; null: feat
train_mask: null  # the node or edge field that marks the training split; null: train_mask
val_mask: null  # the same for validation; null: val_mask or valid_mask
test_mask: null  # the same for the test; null: test_mask
keep_classes: null  # negative classes that are real, such as -1, which otherwise mean no label; true: skip the checks of the classes
split: auto  # time, or random, which ignores all times; auto: time if the examples have times. The data's own split is kept either way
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
