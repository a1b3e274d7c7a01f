"""What stores and run folders have in common: a path, one writer, and whole files."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

import jaxbert
from jaxbert.errors import UserError

PathLike = str | os.PathLike[str]
LOCK_FILE = ".lock"


def local_path(path: PathLike) -> Path:
    if "://" in str(path):
        raise UserError(f"{path} is a URL, and only local paths work here. Copy or mount it first.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)


def is_vacant(folder: Path) -> bool:
    """Whether writing to `folder` can overwrite nothing."""
    if not folder.is_dir():
        return not folder.exists()
    return all(entry.name in (LOCK_FILE, "lost+found") for entry in folder.iterdir())


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Creates `folder` and keeps other jaxbert processes from writing to it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is writing to {folder}. Stop it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def write_whole(path: Path, text: str) -> None:
    """Writes so that a crash leaves the old file or the new one, never a part."""
    draft = path.with_name(f"{path.name}.tmp")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a good copy.") from None


def write_manifest(path: Path, format_number: int, contents: dict[str, Any]) -> None:
    write_json(path, {"jaxbert": jaxbert.__version__, "format": format_number} | contents)


def read_manifest(path: Path, newest_format: int) -> dict[str, Any]:
    """The JSON file that describes a store or a run, refused if another program or a later release wrote it."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not {"jaxbert", "format"} <= manifest.keys():
        raise UserError(f"{path} was not written by jaxbert. Check the folder's name.")
    if manifest["format"] > newest_format:
        raise UserError(
            f"{path.parent} has format {manifest['format']}, and this jaxbert reads up to "
            f"{newest_format}. Upgrade jaxbert."
        )
    return manifest
