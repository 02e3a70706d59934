"""`python -m benchmarks.accuracy [row …]`. Runs stay in benchmarks/out/runs, so an interrupted row continues."""

import argparse
import json

from distgnn.system.environment import set_env_defaults

if __name__ == "__main__":
    set_env_defaults()
    from benchmarks.accuracy import (
        curve,
        database,
        defaults,
        in_time,
        nodes,
        recommendation,
        runs,
        serving,
        side_tables,
        structure,
        top_k_loss,
        triples,
        typed,
    )

    parts = nodes, structure, triples, database, typed, recommendation, defaults, in_time, side_tables, serving, curve
    rows = {row.__name__: row for part in (*parts, top_k_loss) for row in part.ROWS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="row", help=", ".join(rows))
    parser.add_argument("--threads", type=int, help="per rank; by default all cores")
    arguments = parser.parse_args()
    runs.COMMON["launch.threads"] = arguments.threads
    for name in arguments.rows or rows:
        figures = rows[name]()
        runs.OUT.mkdir(parents=True, exist_ok=True)
        (runs.OUT / f"{name}.json").write_text(json.dumps(figures, indent=1))
        print(name, json.dumps(figures), flush=True)
