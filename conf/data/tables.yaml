_target_: distgnn.data.Tables
nodes: null  # the node table, with ids, features, labels and splits; or a mapping from node type to table
edges: null  # the edge list; or a mapping from relation to table
examples: null  # a table of examples, each with the id of a node or those of a pair, a time, labels and a split
entity: null  # the table or node type that the examples are about, or a list of two for pairs; null: their columns of ids say
src: null  # column of sources, by name or position from 0
dst: null  # column of destinations
relation: null  # column of edge types; each of its values becomes a relation
edge_features: null  # columns of edge features
edge_label: null  # column of classes or numbers to predict for each edge
head_features: null  # columns of a labelled edge, or of an example, that may be used to predict its own label
edge_id: null  # column that identifies labelled edges in predictions
multigraph: false  # keep repeated pairs as parallel edges instead of merging them
reverse_edges: null  # pass messages both ways, with a separate relation for each direction; null: true for labelled edges, and under data.relation
id: null  # column of node ids
node_time: null  # column of the nodes' times; null: one with a name such as time or date; none: the nodes have always existed
label: null  # column of classes, lists of classes, or numbers; or a list of numeric or 0/1 columns
label_separator: null  # separator of several labels or categories in one cell, as in a|b; null: labels are not split, and categories at |
features: null  # feature columns; null: `features`, or else all numbers, dates and categories
features_path: null  # an .npy file with a row for each row of the node table
append: null  # a table of more rows, such as today's
val_path: null  # a file of your own validation pairs
test_path: null  # a file of your own test pairs
split: auto  # time, last, a column's name, or random, which ignores all times; auto: the column `split` if there is one, else time if the examples have times, else random
time: null  # column of the edges' times; null: one with a name such as time or date; none: the edges have always existed
val_start: null  # for a split by time: the date or number at which validation begins
test_start: null  # the same for the test
time_format: null  # a strptime format, if the dates are ambiguous
weight: auto  # edge weights: none, count (the number of rows), or a column; auto: the column `weight` if there is one
event_weights: null  # a weight per value of the column `event`, or of the one that data.weight names, such as {view: 1, buy: 5}; 0 drops the row
half_life: null  # halve a row's weight for each such period of its age, such as 30d
filter: null  # keep rows that meet a condition or all of a list: "event = buy", "price >= 10", "country in DE, FR"
categorical: null  # feature columns that hold categories; null: the text columns whose values repeat
category_width: 64  # width of a hashed category column; 0: one-hot
text: null  # feature columns of free text
text_model: null  # a sentence-transformers model to embed that text; null: a hashed bag of words
ignore: null  # columns of the node tables not to use as features
scale: auto  # scaling of numeric columns: auto (by their distribution), none, standard or quantile
missing: null  # cell values that count as missing in labels and features, such as [unknown,-1]; an id such as NULL that is listed here drops its row
keep_classes: null  # classes that look like no label or no class, but are real, such as [unknown,-1]; true: all
keep_ids: null  # ids that look like a missing value, a total or a misspelling of another id, but are real, such as [NA]
encoding: utf-8  # encoding of text files: any codec that Python knows, such as cp1252 or utf-16
separator: null  # field separator, such as ';', '::', tab or space; null: detected
quotes: null  # false reads quotation marks as plain text, as in 12" vinyl
decimal: null  # the decimal mark, point or comma; the other mark then separates thousands; null: detected
header: null  # whether the files have a header; null: detected
lists: null  # whether lines are `node neighbor neighbor ...`; null: detected
skip_bad_rows: false  # drop and count malformed rows instead of stopping
seed: 0  # random seed of the split
val_fraction: 0.1  # share held out for validation, unless the data has its own validation split
test_fraction: 0.1  # share held out for the test, unless the data has its own split
directed: null  # true: messages go from source to destination only; null: as a graph file says, else true under data.relation, else false
self_loops: false  # add a loop at every node; loops in the input are always dropped
normalize_features: false  # divide each node's features by their L1 norm
labels_per_class: null  # train on only this many labelled nodes per class
degree_encoding: 0  # add this many features that encode a node's degree
laplacian_positions: 0  # add this many Laplacian eigenvectors as features
feature_dtype: float32  # or float16, which stores the nodes' features in half the space
memory_gb: 4  # for preparing the graph; what does not fit is worked on in files under the cache
