# @model relational
_target_: distgnn.data.Database
path: ???  # an SQLite or DuckDB file, a postgresql:// URL without a password, or a folder with a CSV or Parquet file per table
examples: null  # a table of examples, each with the id of a node or those of a pair, a time, labels and a split
entity: null  # the table or node type that the examples are about, or a list of two for pairs; null: their columns of ids say
id: null  # the examples' column of ids, or a list of them for a pair or a composite key
time: null  # the examples' column of times; null: one with a name such as time or date, or the only one of dates; none: they have none
label: null  # column of classes, lists of classes, or numbers; or a list of numeric or 0/1 columns
head_features: null  # columns of the examples that are known at their time, and may be used to predict their labels
split: auto  # time, random or a column's name; auto: the examples' column `split` if there is one, else time if they have times, else random
keys: null  # foreign keys that are not declared, as in {orders.buyer:customers.id}; null as a value says that a column is none
times: null  # for tables whose times are ambiguous: a column, the foreign key whose row gives the time, or null, as in {orders:placed_at,customers:null}
label_delay: null  # how long after its row a column becomes known, as in {chargeback:30d}; it may name the examples' label too
ignore: null  # tables, and columns as `column` or `table.column`, to leave out
features: null  # the only feature columns of their tables, as `column` or `table.column`; null: all numbers and categories, and birth dates
label_separator: null  # separator of several labels or categories in one cell, as in a|b; null: labels are not split, and categories at |
val_start: null  # for a split by time: the date or number at which validation begins
test_start: null  # the same for the test
time_format: null  # a strptime format, if the dates are ambiguous
categorical: null  # feature columns that hold categories; null: the text columns whose values repeat
text: null  # feature columns of free text
text_model: null  # a sentence-transformers model to embed that text; null: a hashed bag of words
scale: auto  # scaling of numeric columns: auto (by their distribution), none, standard or quantile
missing: null  # cell values that count as missing in labels and features, such as [unknown,-1]; an id such as NULL that is listed here drops its row
keep_classes: null  # classes that look like no label or no class, but are real, such as [unknown,-1]; true: all
encoding: utf-8  # encoding of text files: any codec that Python knows, such as cp1252 or utf-16
separator: null  # field separator, such as ';', '::', tab or space; null: detected
quotes: null  # false reads quotation marks as plain text, as in 12" vinyl
decimal: null  # the decimal mark, point or comma; the other mark then separates thousands; null: detected
skip_bad_rows: false  # drop and count malformed rows instead of stopping
seed: 0  # random seed of the split
val_fraction: 0.1  # share held out for validation, unless the data has its own validation split
test_fraction: 0.1  # share held out for the test, unless the data has its own split
feature_dtype: float32  # or float16, which stores the nodes' features in half the space
memory_gb: 4  # for preparing the graph; what does not fit is worked on in files under the cache
