"""A page's examples as a script: a `python title="…"` block is saved under that name, and a `bash` block is run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from distgnn.cli import main

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(
        r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', (ROOT / page).read_text(encoding="utf-8"), re.M | re.S
    )


def save_files(page, folder):
    for _, title, text in blocks(page):
        if title:
            (folder / title).write_text(text, encoding="utf-8")


def follow(page):
    """In the current folder. distgnn's commands run in this process, which spares importing torch for each."""
    save_files(page, Path.cwd())
    lines = [line for language, _, text in blocks(page) if language == "bash" for line in text.splitlines()]
    for line in lines:
        if line.startswith("distgnn "):
            assert main(shlex.split(line, comments=True)[1:]) == 0, line
        else:
            subprocess.run(re.sub("^python", shlex.quote(sys.executable), line), shell=True, check=True)
    return lines
