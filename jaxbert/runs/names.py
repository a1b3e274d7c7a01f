"""What a MODEL argument names: RUN, RUN@STEP, RUN@best, a Hugging Face folder or a hub id."""

import re
from dataclasses import dataclass
from pathlib import Path

from jaxbert.data.store import MANIFEST as STORE_MANIFEST
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike, local_path
from jaxbert.hub.download import TOKENIZER_FILES, download, model_folder
from jaxbert.hub.tokenizer_files import read_tokenizer
from jaxbert.runs.folder import RunFolder
from jaxbert.text.tokenizer import Tokenizer

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


@dataclass(frozen=True)
class Checkpoint:
    run: RunFolder
    step: str  # a number, "best" or "latest"


def locate(model: PathLike, files: list[str]) -> Checkpoint | Path:
    """A run's checkpoint, or a Hugging Face folder with at least `files`. An existing path wins."""
    path = local_path(model)
    if path.is_dir():
        return Checkpoint(RunFolder(path), "latest") if RunFolder(path).exists() else path
    if path.exists():
        raise UserError(f"{model} is a file. Name the folder of the run or the model.")
    name, at, step = str(path).rpartition("@")
    if at and RunFolder(Path(name)).exists():
        return Checkpoint(RunFolder(Path(name)), step)
    # A mistyped runs/name looks like a hub id, and should not be sent to the hub.
    if not _HUB_ID.fullmatch(str(model)) or (len(path.parts) == 2 and any(path.parent.glob("*/run.json"))):
        raise UserError(f"There is no run or model folder at {name or model}. Check the path.")
    return download(str(model), files)


def open_tokenizer(model: PathLike) -> Tokenizer:
    """The tokenizer of a MODEL, or of prepared data."""
    found = locate(model, TOKENIZER_FILES)
    if isinstance(found, Checkpoint):
        return found.run.tokenizer()
    return Store(found).tokenizer if (found / STORE_MANIFEST).exists() else read_tokenizer(model_folder(found))
