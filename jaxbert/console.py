"""Messages and progress bars, all on standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Messages quote the user's paths and text, which must not be read as markup.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def set_quiet(is_quiet: bool) -> None:
    """For the hosts that would only repeat their leader."""
    _console.quiet = is_quiet


def is_quiet() -> bool:
    return _console.quiet


def say(message: str, on_every_host: bool = False) -> None:
    was_quiet, _console.quiet = _console.quiet, _console.quiet and not on_every_host
    _console.print(message)
    _console.quiet = was_quiet


def warn(message: str) -> None:
    _console.print(f"Warning: {message}", style="yellow")


def progress_bar() -> Progress:
    """A bar that vanishes when done, and is never drawn into a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=_console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not _console.is_terminal,
    )
