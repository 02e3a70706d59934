_target_: distgnn.data.Demo
kind: interactions  # interactions (users and items) or nodes (one type, labelled)
nodes: 2000  # in all
edges: 40000  # message edges, counting both directions, before any are held out
features: null  # width; null is 32 for nodes and none for interactions
classes: 20  # planted communities, which are also the labels
multilabel: false  # give nodes one or two labels
seed: 0  # of the graph and its split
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
