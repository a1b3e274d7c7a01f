"""Failures that need no traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A wrong file, key or setting. The message names it, the cause and the remedy."""


class RunError(OSError):
    """The machine's fault and not the command's, so the same command may work the next time."""


def exit_code(error: BaseException) -> int:
    """Launch scripts try again after a 1, and never after a 2."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return getattr(error, "code", 130)
    return (
        2
        if isinstance(error, UserError | OSError) and not isinstance(error, RunError | ConnectionError | TimeoutError)
        else 1
    )


def suggestion(name: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the choice nearest to `name`, or all of them if none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    return (
        f"Did you mean {prefix}{nearest[0]}?"
        if nearest
        else f"Choose from: {', '.join(prefix + choice for choice in known)}."
    )
