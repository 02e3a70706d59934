_target_: distgnn.data.DGL
path: null  # a file written by dgl.save_graphs
dataset: null  # or a class of dgl.data, such as CoraGraphDataset
dataset_args: null  # a mapping of arguments for that class
index: 0  # which graph of the file or data set
features: null  # node field; null takes feat or another usual name, none takes no field
label: null  # node field; null takes label
weight: null  # edge field; null takes weight or w
edge_features: null  # edge field; null takes feat
train_mask: null  # node or edge field; null takes train_mask
val_mask: null  # null takes val_mask or valid_mask
test_mask: null  # null takes test_mask
seed: 0  # of the random split
val_fraction: 0.1  # share held out for validation, where the data has no such split
test_fraction: 0.1  # share held out for the test, where the data has no split
directed: false  # true: messages go from source to destination only
self_loops: false  # add a loop at every node; loops in the input are always dropped
normalize_features: false  # divide each node's features by the sum of their absolute values
labels_per_class: null  # train on only this many labelled nodes a class
degree_encoding: 0  # width of added features that encode the degree
laplacian_positions: 0  # number of Laplacian eigenvectors added as features
feature_dtype: float32  # or float16, which stores the nodes' features in half the space
memory_gb: 4  # for preparing the graph; what does not fit is worked on in files under the cache
