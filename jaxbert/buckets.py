"""Google Cloud Storage: paths, copying, and a lock. The clients are imported only if a path needs them."""

import concurrent.futures
import contextlib
import importlib.util
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import filelock

from jaxbert import console
from jaxbert.errors import RunError, UserError

RENEWAL_SECONDS = 10.0
_MISSED_RENEWALS = 3
_COPIES_AT_ONCE = 8


def is_bucket(path: object) -> bool:
    return str(path).startswith("gs://")


def bucket_path(url: str) -> Path:
    """It has the methods of a Path that folders need, but no appending, renaming or mapping."""
    if not importlib.util.find_spec("gcsfs"):
        raise UserError(f"{url} is in a bucket, which needs another library: pip install gcsfs")
    import fsspec.config
    import gcsfs.retry
    from etils import epath

    # Other hosts write there too, so a remembered listing would be wrong.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    bucket = url.removeprefix("gs://").partition("/")[0]
    try:
        _files().ls(bucket)
    except Exception as error:  # the clients have many kinds for a missing bucket or login
        raise (RunError if gcsfs.retry.is_retriable(error) else UserError)(
            f"The bucket gs://{bucket} cannot be listed ({type(error).__name__}: {str(error)[:200]}). Check its name, "
            "and your access: gcloud auth application-default login"
        ) from None
    return cast(Path, epath.Path(url))


def download(source: Path, folder: Path, names: Iterable[str]) -> None:
    """Files that `folder` already has are whole, so a broken copy goes on where it stopped."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):  # the processes of one machine share one copy
        if missing := [name for name in names if not (folder / name).exists()]:
            console.say(f"Copying {source / missing[0] if len(missing) == 1 else source} to {folder}.")
            _fetch(source, folder, missing)


def _fetch(source: Path, folder: Path, names: list[str]) -> None:
    sizes = {name: _files().size(str(source / name)) for name in names}
    if (needed := sum(sizes.values())) > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"A copy of {source} needs {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. Set "
            "JAXBERT_CACHE to a folder on a larger disk."
        )

    def fetch(name: str) -> None:
        draft = folder / f"{name}.part"
        draft.parent.mkdir(parents=True, exist_ok=True)
        _files().get_file(str(source / name), str(draft))
        draft.replace(folder / name)

    _for_each(fetch, names, f"{source} could not be copied")


def upload(folder: Path, target: Path, names: Iterable[str]) -> None:
    _for_each(
        lambda name: _files().put_file(str(folder / name), str(target / name)), names, f"{target} could not be written"
    )


def _for_each(copy: Callable[[str], None], names: Iterable[str], failure: str) -> None:
    try:
        with concurrent.futures.ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
            list(threads.map(copy, names))
    except Exception as error:
        raise RunError(f"{failure} ({type(error).__name__}: {str(error)[:200]}). Try the same command again.") from None


def version_of(file: Path) -> str:
    """Changes whenever the file is written."""
    return str(_files().info(str(file))["generation"])


@contextlib.contextmanager
def lease(file: Path) -> Iterator[None]:
    """A bucket cannot tell that a writer has died. So a live one keeps rewriting `file`, and a newcomer watches it."""
    if earlier := _read(file):
        console.say(f"Making sure that the last writer of {file.parent} has ended.")
        for _ in range(_MISSED_RENEWALS):
            time.sleep(RENEWAL_SECONDS)
            if _read(file) not in (earlier, None):
                raise BlockingIOError
    holder, is_over = uuid.uuid4().hex, threading.Event()

    def is_lost() -> bool:
        return not (_read(file) or holder).startswith(holder)

    def renew() -> None:
        while not is_over.wait(RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # one failed request must not end a run
                if is_lost():
                    console.say(f"Error: another process has taken over {file.parent}.", on_every_host=True)
                    os._exit(2)  # at once, since a save would spoil the other's
                file.write_text(f"{holder} {time.time()}")

    file.write_text(holder)
    time.sleep(RENEWAL_SECONDS / 5)  # of two that start together, the later write wins
    if is_lost():
        raise BlockingIOError
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        is_over.set()
        renewer.join()
        file.unlink(missing_ok=True)


def _read(file: Path) -> str | None:
    try:
        return file.read_text()
    except FileNotFoundError:
        return None


def _files() -> Any:
    import fsspec

    return fsspec.filesystem("gcs")
