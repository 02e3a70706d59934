"""A page's examples as a script: a `python title="…"` block is saved under that name, and a `bash` block is run."""

import re
import runpy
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


def commands(text):
    return [line for line in text.replace("\\\n", " ").splitlines() if line]


def follow(page):
    """In the current folder. distgnn's commands and plain scripts run in this process, which has imported torch."""
    save_files(page, Path.cwd())
    lines = [line for language, _, text in blocks(page) if language == "bash" for line in commands(text)]
    for line in lines:
        match shlex.split(line, comments=True):
            case ["distgnn", *arguments]:
                assert main(arguments) == 0, line
            case ["python", script]:
                runpy.run_path(script, run_name="__main__")
            case _:
                subprocess.run(re.sub("^python", shlex.quote(sys.executable), line), shell=True, check=True)
    return lines
