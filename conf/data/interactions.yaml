_target_: distgnn.data.Interactions
path: null  # a file, folder, glob or list: CSV and its kin, Parquet or JSON Lines
user: null  # column of users, by name or position from 0
item: null  # column of items
rating: null  # column of ratings, for min_rating
min_rating: null  # keep rows rated at least this
k_core: 0  # keep users and items with at least this many partners each
user_features: null  # a table of users with numeric or list columns, or an .npy file
item_features: null  # the same for items
val_path: null  # your own validation pairs
test_path: null  # your own test pairs
split: auto  # auto (a column `split` if there is one, else random), random, last, time, or a column
time: null  # column of times, for split=last and split=time
time_format: null  # a strptime format, where the dates are not evident
weight: auto  # auto (a column `weight` if there is one), none, count (of repeats), or a column
filter: null  # keep rows that meet a condition or all of a list: "event = buy", "price >= 10", "country in DE, FR"
categorical: null  # columns of the node tables that hold categories
category_width: 64  # features for each such column, set by hashing; 0 is one-hot, which a new category changes
encoding: utf-8  # of text files: any codec that Python knows, such as cp1252 or utf-16
separator: null  # such as ';', '::', tab or space, where it is not evident
header: null  # whether the files have a header, where it is not evident
lists: null  # whether lines are `user item item ...`, where it is not evident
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
