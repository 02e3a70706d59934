"""The errors that end a command with a message and no traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the thing, the place and the way out."""

    status = 2


class RunError(Exception):
    """A run that could not go on: a full disk, a loss that is not finite, a dead rank."""

    status = 1


class Interrupted(RunError):
    """A run that saved itself and left on a signal. The same command continues it."""

    status = 75  # EX_TEMPFAIL
