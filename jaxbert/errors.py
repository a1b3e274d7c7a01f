"""Mistakes that the user can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A wrong file, key or setting. The message names it, the cause and the remedy."""


def suggestion(name: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the choice nearest to `name`, or all of them if none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    return (
        f"Did you mean {prefix}{nearest[0]}?"
        if nearest
        else f"Choose from: {', '.join(prefix + choice for choice in known)}."
    )
