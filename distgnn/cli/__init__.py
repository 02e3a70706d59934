"""The `distgnn` command. What a command needs is imported when it runs, so that `--help` is quick."""

import argparse
import gc
import io
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from distgnn.cli.usage import COMMANDS, help_text
from distgnn.system.environment import entered_as, set_env_defaults
from distgnn.system.errors import RunError, UserError
from distgnn.system.urls import refuse_credentials

_WAIT_FOR_LEADER = 10  # seconds
_RECIPE = "Put your keys in <folder>/experiment/<name>.yaml, and pass --config-dir <folder> experiment=<name>."
_REFUSED = {  # Hydra's other flags
    "-cn --config-name": _RECIPE,
    "-cp --config-path": _RECIPE,
    "-i --info -p --package --resolve": "--cfg job prints the whole configuration, resolved.",
    "--hydra-help -sc --shell-completion -r --run": "`distgnn train --help` lists what it takes.",
}


class _Refuse(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: object, value: object, flag: object = None) -> None:
        parser.error(f"distgnn does not take {flag}. {self.const}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "distgnn", usage="distgnn <command> [key=value ...]", add_help=False, allow_abbrev=False
    )
    parser.add_argument("command", nargs="?", choices=COMMANDS)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    for flags, instead in _REFUSED.items():
        parser.add_argument(*flags.split(), nargs="?", action=_Refuse, const=instead)
    parser.add_argument("--local-rank", "--local_rank")  # from older launchers, which set LOCAL_RANK too
    options = parser.parse_intermixed_args(arguments)
    if options.version or options.help or options.command is None:
        print(f"distgnn {version('distgnn')}" if options.version else help_text(options.command))
        return 0

    set_env_defaults()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack the letters of a name in the data
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        refuse_credentials(options.overrides)
        if options.config_dir and not options.config_dir.is_dir():
            raise UserError(f"--config-dir is {options.config_dir}, which is no folder. {_RECIPE}")
        with entered_as("command"):
            return _run(options)
    except (UserError, RunError) as error:
        message, status = str(error), error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE if options.command == "train" else 0
    if os.environ.get("LOCAL_RANK", "0") != "0":
        gc.collect()  # close the connections that the error's frames hold, since other ranks wait on them
        # If the host's first rank has this error too, it prints it, and torchrun then ends this process.
        time.sleep(_WAIT_FOR_LEADER)
    print(message, file=sys.stderr)
    return status


def _run(options: argparse.Namespace) -> int:
    parent = os.getppid()
    from distgnn.cli import commands
    from distgnn.runs.report import show_logs

    show_logs()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from distgnn.system.failures import REPORTS, serve
        from distgnn.system.signals import stop_after

        stop_after(parent)
        if REPORTS in os.environ:
            return serve(lambda: commands.run(options), Path(os.environ[REPORTS]))
    commands.run(options)
    return 0
