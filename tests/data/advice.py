"""Following a message's advice as a user would: the overrides in it go through the shell's and Hydra's parsers."""

import re
import shlex

from distgnn.config.compose import values_of
from distgnn.data import prepare
from distgnn.system.errors import UserError
from tests.data.graphs import PAIRS

_OVERRIDE = r"""'data\.\w+=(?:[^']|'"'"')*'|data\.\w+=[\w-]+"""


def message_of(source, target_spec=PAIRS):
    """The error, or else the warnings."""
    try:
        return "\n".join(prepare(source, target_spec).report["warnings"])
    except UserError as error:
        return str(error)


def choices(message):
    """Each run of overrides in the message, as a source's keys."""
    runs = re.findall(f"(?:{_OVERRIDE})(?: (?:{_OVERRIDE}))*", message)
    return [{key.removeprefix("data."): value for key, value in values_of(shlex.split(run)).items()} for run in runs]
