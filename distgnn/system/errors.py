"""The errors that end a command with a message and no traceback."""


class UserError(Exception):
    """A mistake in the options or the data. The message says what is wrong, where, and how to fix it."""

    status = 2


class RunError(Exception):
    """A run that could not continue, for example after a full disk, a loss that is not finite, or a dead rank."""

    status = 1


class Interrupted(RunError):
    """A run that saved a checkpoint and exited on a signal. The same command resumes it."""

    status = 75  # EX_TEMPFAIL
