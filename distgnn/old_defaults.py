"""The first release's defaults, which apply to runs with `defaults_version` 1.

A row names files of conf/ (without .yaml, separated by spaces, with * for any name), a key and its value. Such a run
is composed over conf/ with these values written into those files, so what its command or experiment sets still wins.
tests/config/test_releases.py fails, and prints the row to add, when conf/ differs from the release in any other way.
"""

from fnmatch import fnmatch
from typing import Any

DEFAULTS_VERSION = 2
UNSET = object()  # the file did not set this key, and left it to an earlier one
Row = tuple[str, str, Any]

# Keys that the release lacked, each with the value that behaves as the release did.
ADDED: list[Row] = [
    # Every run
    ("config", "defaults_version", 1),
    ("config", "loader.table", "device"),
    ("config", "train.optimizer", "adam"),
    ("config", "train.optimizer_args", None),
    ("config", "inputs.start", "random"),
    ("config", "eval.monitor_sample", None),
    ("config", "export.ranks", 1),
    ("config", "train.transfer", "float32"),
    # Reading files
    ("data/*", "data.feature_dtype", "float32"),
    ("data/*", "data.memory_gb", 4),
    ("data/tables data/interactions", "data.encoding", "utf-8"),
    *(("data/tables data/interactions", f"data.{key}", None) for key in ("quotes", "decimal")),
    *(("data/tables data/interactions", f"data.{key}", None) for key in ("append", "event_weights", "half_life")),
    # Time and edges
    ("data/tables data/interactions", "data.edge_label", None),
    ("data/tables data/interactions", "data.head_features", None),
    ("data/tables data/interactions", "data.edge_id", None),
    ("data/tables data/interactions", "data.reverse_edges", None),
    ("data/tables data/interactions", "data.val_start", None),
    ("data/tables data/interactions", "data.test_start", None),
    ("data/tables data/interactions", "data.multigraph", False),
    ("data/tables", "data.node_time", None),
    ("sampler/neighbor", "sampler.temporal", False),
    ("sampler/neighbor", "sampler.latest", False),
    # Features
    ("data/tables data/interactions", "data.version", 1),
    ("data/tables data/interactions", "data.scale", "auto"),
    *(("data/tables data/interactions", f"data.{key}", None) for key in ("text", "text_model", "ignore", "missing")),
    *(("data/interactions", f"data.{key}", None) for key in ("id", "features", "label_separator", "edge_features")),
    # Samplers
    # Tasks
    ("task/recommend", "task.measure_fallback", False),
    ("task/recommend", "task.new_item_prior", 0),
    ("task/link", "task.decoder", "dot"),
    ("task/classify", "task.calibrate", False),
    ("task/classify", "task.class_weight", None),
    ("task/classify", "task.positive", None),
    ("task/classify", "task.rare_below", 0.0),
    ("task/classify", "task.threshold", None),
    ("task/recommend", "task.negative_power", 1),
    ("task/recommend", "task.whole_below", 0),
    # Models
    ("model/lightgcn", "model.input_weight", 1),
    ("model/sage model/gat", "model.edge_features", False),
    # Launchers
    ("launch/*", "launch.backend", "auto"),
]

# Keys whose default has changed, each with the release's.
CHANGED: list[Row] = [
    # Every run
    # Data
    # Samplers
    # Tasks
    ("task/recommend", "task.popularity_power", "auto"),
    ("task/recommend", "eval.monitor_sample", UNSET),
    # Models
    ("model/lightgcn", "model.hidden", 64),
    ("model/lightgcn", "model.layers", 3),
    ("model/lightgcn", "inputs.start", UNSET),
    ("model/lightgcn", "eval.every", UNSET),
    *(("model/lightgcn", f"train.{key}", UNSET) for key in ("epochs", "batch_size", "lr", "schedule", "patience")),
    # Experiments
    *(
        (
            f"experiment/lightgcn_{data}",
            "defaults",
            [{"override /data": data}, {"override /task": "recommend"}, {"override /model": "lightgcn"}],
        )
        for data in ("gowalla", "interactions", "lastfm")
    ),
    ("experiment/*_lastfm experiment/*_interactions", "eval.monitor_sample", UNSET),
    ("experiment/*_lastfm experiment/*_interactions", "task.whole_below", UNSET),
    ("experiment/*_lastfm experiment/lightgcn_* experiment/ngcf_gowalla", "task.negative_power", UNSET),
    ("experiment/*_lastfm experiment/lightgcn_* experiment/ngcf_bpr_gowalla", "task.popularity_power", UNSET),
]


def values_in(rows: list[Row], file: str) -> dict[str, Any]:
    """What the rows say about one file of conf/, such as "data/tables"."""
    return {key: value for files, key, value in rows if any(fnmatch(file, pattern) for pattern in files.split())}
