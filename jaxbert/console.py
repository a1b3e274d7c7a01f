"""Messages and progress bars, all on standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Messages quote the user's paths and text, which must not be read as markup.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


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
