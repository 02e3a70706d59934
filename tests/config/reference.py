"""The tables of docs/configuration.md, made from conf/. `python -m tests.config.reference` rewrites them."""

import re
from pathlib import Path

from distgnn.system.files import shipped

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
START = "## Keys\n"
GROUPS = ("task", "model", "sampler", "launch", "data")


def keys_of(path, section):
    """(key, default, meaning) for each line that has a comment."""
    rows, inner = [], None
    for line in path.read_text(encoding="utf-8").splitlines():
        if match := re.fullmatch(r"(\w+):", line):
            inner = match[1]
        elif (match := re.fullmatch(r"( *)(\w+): (.*?)  # (.*)", line)) and match[2] != "_target_":
            rows.append((".".join(filter(None, [inner if match[1] else section, match[2]])), match[3], match[4]))
    return rows


def table(title, rows):
    cells = "".join(
        f"| `{key}` | `{default}` | {meaning.replace('|', chr(92) + '|').replace('<', '&lt;')} |\n"
        for key, default, meaning in rows
    )
    return f"\n### {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{cells}" if rows else ""


def rendered():
    text = table("Every run", keys_of(shipped("conf") / "config.yaml", None))
    for group in GROUPS:
        choices = {path.stem: keys_of(path, group) for path in sorted((shipped("conf") / group).glob("*.yaml"))}
        choices = {name: rows for name, rows in choices.items() if rows}
        shared = [row for row in next(iter(choices.values())) if all(row in rows for rows in choices.values())]
        text += table(f"Every `{group}`", shared)
        text += "".join(
            table(f"`{group}={name}`", [row for row in rows if row not in shared]) for name, rows in choices.items()
        )
    return text


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(START)[0] + START + rendered(), encoding="utf-8")
