"""The tables of docs/configuration.md, made from conf/. `python -m tests.config.reference` rewrites them."""

import re
from collections import Counter, defaultdict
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
        f"| `{key}` | {default} | {meaning.replace('|', chr(92) + '|').replace('<', '&lt;')} |\n"
        for key, default, meaning in rows
    )
    return f"\n### {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{cells}"


def tables_of(group):
    """A key stands once, under the choices that give it the same meaning."""
    defaults = defaultdict(dict)
    for path in sorted((shipped("conf") / group).glob("*.yaml")):
        for key, default, meaning in keys_of(path, group):
            defaults[key, meaning][path.stem] = default
    tables = defaultdict(list)
    for (key, meaning), by_choice in defaults.items():
        tables[tuple(by_choice)].append((key, default_cell(by_choice), meaning))
    everything = set().union(*tables)
    text = ""
    for choices in sorted(tables, key=lambda choices: (-len(choices), choices)):
        text += table(title_of(group, choices, sorted(everything.difference(choices))), tables[choices])
    return text


def title_of(group, choices, others):
    if len(choices) <= 2 * len(others):
        return f"`{group}=" + "`, `".join(choices) + "`"
    return f"Every `{group}`" + (" but `" + "`, `".join(others) + "`" if others else "")


def default_cell(by_choice):
    usual = Counter(by_choice.values()).most_common(1)[0][0]
    others = [f"{choice}: `{default}`" for choice, default in by_choice.items() if default != usual]
    return "; ".join([f"`{usual}`", *others])


def rendered():
    common = [
        (key, f"`{default}`", meaning) for key, default, meaning in keys_of(shipped("conf") / "config.yaml", None)
    ]
    return table("Every run", common) + "".join(map(tables_of, GROUPS))


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(START)[0] + START + rendered(), encoding="utf-8")
