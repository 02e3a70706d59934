"""setup.cfg, and the Makefile's targets that install from it."""

import configparser
import os
import re
import subprocess
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg", encoding="utf-8")
REQUIRED = [Requirement(line) for line in SETUP["options"]["install_requires"].strip().splitlines()]


def recipe(target):
    """With the Makefile's own defaults, whatever was given to the make that runs the tests."""
    command = ["make", "--dry-run", "--always-make", target]
    return subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)


def test_the_demo_installs_no_development_tool():
    (install,) = re.findall(r"pip install.*", recipe("demo"))
    assert install.endswith("--editable .")


def test_the_oldest_versions_that_are_tested_are_the_lower_bound_of_every_dependency():
    (command,) = re.findall(r"^(sed .*) >\S+$", recipe("test-oldest"), re.MULTILINE)
    bounds = [f"{one.name}=={part.version}" for one in REQUIRED for part in one.specifier if part.operator == ">="]
    assert subprocess.check_output(command, shell=True, cwd=ROOT, text=True).split() == bounds
    assert len(bounds) == len(REQUIRED)


def test_the_classifiers_name_the_pythons_from_the_oldest_to_the_newest_that_is_tested():
    oldest, newest = (int(re.search(r"python3\.(\d+)", recipe(f"test-{end}"))[1]) for end in ("oldest", "newest"))
    named = re.findall(r"Python :: 3\.(\d+)", SETUP["metadata"]["classifiers"])
    assert list(map(int, named)) == list(range(oldest, newest + 1))
    assert SETUP["options"]["python_requires"] == f">=3.{oldest}"


def test_every_package_of_the_source_is_in_the_wheel():
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "distgnn").rglob("__init__.py")}
    assert found | {"distgnn.conf", "distgnn.launch"} == set(SETUP["options"]["packages"].split())
