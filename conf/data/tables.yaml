_target_: distgnn.data.Tables
nodes: null  # a table with id, features, label and split; or a mapping from node type to table
edges: null  # a list of edges; or a mapping from relation to table
src: null  # column of sources, by name or position from 0
dst: null  # column of destinations
edge_features: null  # columns of edge features
edge_label: null  # column of the edges' classes or numbers, which makes each row an example
head_features: null  # columns of a labelled row that may be used to predict its own label
edge_id: null  # column that names each labelled row in predictions
multigraph: false  # keep the repeats of a pair as edges of their own, where the default merges them
reverse_edges: null  # each direction carries messages, as a relation of its own; null is true for labelled edges
id: null  # column of node ids
node_time: null  # column of the nodes' times, for split=time and sampler.temporal=true
label: null  # column of classes, of lists of them, or of numbers to regress; or a list of columns of numbers or flags
label_separator: null  # splits a label such as a|b into several, and categories, which are otherwise split at |
features: null  # feature columns; by default `features`, else all that hold numbers, dates or categories
features_path: null  # an .npy file with a row for each row of the node table
append: null  # more rows, such as today's, in a table of their own
val_path: null  # your own validation pairs
test_path: null  # your own test pairs
split: auto  # auto (a column `split` if there is one, else random), random, last, time, or a column
time: null  # column of times, for split=last, split=time and sampler.temporal=true
val_start: null  # split by time: the date or number at which validation begins
test_start: null  # the same for the test
time_format: null  # a strptime format, where the dates are not evident
weight: auto  # auto (a column `weight` if there is one), none, count (of repeats), or a column
event_weights: null  # such as {view: 1, buy: 5}, for the column `event` or the one that weight names; 0 drops a row
half_life: null  # such as 30d: a row's weight halves with each that it is older than the newest
filter: null  # keep rows that meet a condition or all of a list: "event = buy", "price >= 10", "country in DE, FR"
categorical: null  # feature columns that hold categories; by default those of text whose values repeat
category_width: 64  # features for each column named there, set by hashing; 0 is one for each value
text: null  # feature columns of free text
text_model: null  # a sentence-transformers model that embeds them; by default their words are hashed
ignore: null  # columns of the node tables that are no features
scale: auto  # of numeric columns: auto (by their distribution), none, standard or quantile
missing: null  # cell values that mean "none" in labels and features, such as [unknown,-1]
version: 2  # of the rules for reading tables; runs of the first release have 1, with unscaled features
encoding: utf-8  # of text files: any codec that Python knows, such as cp1252 or utf-16
separator: null  # such as ';', '::', tab or space, where it is not evident
quotes: null  # false: quotation marks are plain text, as in 12" vinyl
decimal: null  # point or comma, where it is not evident; the other mark then stands between thousands
header: null  # whether the files have a header, where it is not evident
lists: null  # whether lines are `node neighbor neighbor ...`, where it is not evident
skip_bad_rows: false  # drop and count malformed rows, where the default is to stop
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
