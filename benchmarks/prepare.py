"""Time and peak memory of `prepare` on a CSV log of growing size, each in a fresh process with an empty cache.

python benchmarks/prepare.py --rows 10_000_000 100_000_000
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRITE = """
import sys, duckdb
rows, path = int(sys.argv[1]), sys.argv[2].replace("'", "''")
draw = lambda salt: f"(hash(range * 4 + {salt}) / 2.0**64)"
duckdb.sql("SET preserve_insertion_order = false; SET enable_progress_bar = false")
duckdb.sql(f'''COPY (SELECT
    'u' || ({draw(0)} ** 2 * {rows // 50})::BIGINT AS user_id,
    'i' || ({draw(1)} ** 2 * {rows // 200})::BIGINT AS item_id,
    1 + hash(range * 4 + 2) % 5 AS rating, 1700000000 + hash(range * 4 + 3) % 30000000 AS timestamp
FROM range({rows})) TO '{path}' (FORMAT csv)''')
"""
PREPARE = """
import json, sys
from distgnn.data import Interactions, TargetSpec, prepare
prepare(Interactions(path=sys.argv[1], **json.loads(sys.argv[2])), TargetSpec("pairs"))
"""


def measure(script: str, *arguments: object, cache: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak resident GB of a whole process."""
    start = time.perf_counter()
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = subprocess.Popen(command, env=os.environ | {"DISTGNN_CACHE": str(cache)})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"The measured process ended with status {process.returncode}.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000, 100_000_000])
    parser.add_argument("--options", type=json.loads, nargs="+", default=[{}], help='such as \'{"split": "last"}\'')
    parser.add_argument("--folder", help="for the files: about 50 bytes a row")
    arguments = parser.parse_args()
    print("| Rows | Options | CSV, GB | Seconds | CPU seconds | Peak memory, GB | Second call, seconds |")
    print("|---|---|---|---|---|---|---|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            log = Path(folder, "log.csv")
            measure(WRITE, rows, log, cache=Path(folder))
            for options in map(json.dumps, arguments.options):
                with tempfile.TemporaryDirectory(dir=folder) as cache:
                    seconds, cpu, memory = measure(PREPARE, log, options, cache=Path(cache))
                    again = measure(PREPARE, log, options, cache=Path(cache))[0]
                size = log.stat().st_size / 1e9
                cells = f"{rows:,} | {options} | {size:.2f} | {seconds:.1f} | {cpu:.1f} | {memory:.2f} | {again:.2f}"
                print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
