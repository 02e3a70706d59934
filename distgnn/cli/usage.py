"""The text of `--help`."""

from distgnn.system.files import shipped

_NEW_DATA = """\
  data.path=FILE ...  answer for new data, without retraining
  launch.device=, launch.threads=, eval.memory_gb=   as in `distgnn train`
  run.trust_code=true let the run import code that is in its folder"""
_OUT = """\
  out=FILE            a .parquet or .csv file; without it the first rows are printed
  escape=false        in CSV, leave text that a spreadsheet would run as a formula as it is
  integer_ids=true    write ids as integers, for the node types that have no others"""
_ASKED = """\
  ids=a,b             only for these nodes, or labelled rows; or ids_from=FILE
  examples=FILE       for a table of ids, each with the time as of which to answer"""

COMMANDS = {
    "train": "train a model, or continue its run, and export the embeddings",
    "prepare": "only build the graph, and say what was read",
    "recommend": "top-k items for users, or similar nodes",
    "predict": "classes and probabilities, or values, by id",
    "explain": "the rows and columns that moved a prediction most, or each column's share in a run's",
    "score": "scores, classes or values of given pairs",
    "embed": "export the embeddings of a run, for its own data or for new data",
    "evaluate": "measure a run beside the trivial baseline",
    "split": "the training, validation or test examples by id",
    "compare": "two runs' differing keys, their metrics, and the overlap of their lists",
    "check": "fail if a run loses to its baseline, or serves far fewer users than an earlier one",
    "cache": "list or prune the prepared graphs",
}
_KEYS = {
    "recommend": f"""\
  k=10                the length of each list
  users=a,b           only for these users; or users_from=FILE
  relation=NAME       for a run on triples: the relation from users to items, or rev_NAME for its reverse
  history=a,b         a new user's items, oldest first, or with users=u their fresh clicks; or history_from=FILE
  histories=FILE      the same for many: a table of names and items
  items=a,b           only among these items; or items_from=FILE
  exclude=a,b         items that nobody gets; or exclude_from=FILE
  exclude_pairs=FILE  a table of users and the items that they must not get
  exclude_seen=false  allow the items that a user already has
  categories=FILE     a table of items and their categories; with per_category=N, a list has at most N of each
  unknown=popular     give unknown users the popular items, where the default is an error
  unknown_items=ignore   skip unknown ids in items and history, where the default is an error
  mark_popular=true   add the column `popular`: whether a list has the popular items, and not the model's
  similar=a,b         nodes like these, by the cosine; or similar_from=FILE
  node_type=NAME      the type that `similar` is about; by default the items
{_OUT}
{_NEW_DATA}

An id is taken as typed. Put one that has a comma in double quotes.""",
    "predict": f"{_ASKED}\n{_OUT}\n{_NEW_DATA}",
    "explain": f"{_ASKED}\n  k=10                the number of cells for each prediction\n{_OUT}\n{_NEW_DATA}",
    "score": f"""\
  pairs=FILE          a table of sources and destinations, with the head's columns or their relations
  relation=NAME       for a run on triples: the relation of all pairs, if they have no such column
{_OUT}
{_NEW_DATA}""",
    "embed": f"  out=FOLDER          where to put a copy; needed for new data\n{_NEW_DATA}",
    "evaluate": "  task.k=, eval.sample=, eval.memory_gb=, launch.device=, launch.threads=   as in `distgnn train`",
    "split": f"  name=test           train, val or test\n{_OUT}",
    "compare": """\
The lists are the top 10 recommendations if both runs can recommend, and otherwise each node's 10 most similar nodes.
They are compared for up to 1,000 of the ids that both runs have. The change is the second run's minus the first's.""",
    "check": """\
The exit status is 1 if the run in the first folder loses to its baseline, or if it has recommendations of their own
for fewer than half as many users as the run in the second.""",
    "cache": """\
  older_than_days=N   remove what has not been used for so long
  max_gb=N            remove the least recently used until the rest fits
  run_inputs=true     also remove data that runs were given from memory, although it may be the only copy

Graphs in use are spared. The cache is $DISTGNN_CACHE, or else the user's cache folder.""",
}


def help_text(command: str | None) -> str:
    if command is None:
        listed = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
        return (
            f"Distributed training of graph neural networks on sampled subgraphs.\n\n"
            f"distgnn <command> [key=value ...]\n\n{listed}\n\n"
            "  distgnn train data=interactions data.path=ratings.csv run.dir=runs/a\n"
            "  distgnn recommend run.dir=runs/a k=10 out=top.parquet\n\n"
            "`distgnn <command> --help` lists a command's keys."
        )
    if command in _KEYS:
        needed = {"cache": "", "compare": " FOLDER FOLDER", "check": " FOLDER [EARLIER_FOLDER]"}
        return f"distgnn {command}{needed.get(command, ' run.dir=FOLDER')}: {COMMANDS[command]}\n\n{_KEYS[command]}"
    conf = shipped("conf")
    groups = "\n".join(
        f"  {group + '=':<12}" + ", ".join(sorted(file.stem for file in (conf / group).glob("*.yaml")))
        for group in ("data", "task", "model", "sampler", "launch", "experiment")
    )
    keys = (conf / "config.yaml").read_text(encoding="utf-8").split("\n\n", 1)[1]
    return (
        f"distgnn {command} [key=value ...]: {COMMANDS[command]}\n\n"
        "  --cfg job         print the configuration, with the keys of the chosen groups, and stop\n"
        "  --multirun        a job for each combination of key=a,b,c\n"
        "  --config-dir DIR  also look for groups, such as experiment/<name>.yaml, there\n\n"
        f"Groups:\n{groups}\n\nOther keys, with their defaults:\n\n{keys}"
    )
