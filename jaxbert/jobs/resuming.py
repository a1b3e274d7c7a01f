"""Decides whether a command may write to a run folder: it must be new, or hold the run that the command describes."""

import contextlib
import dataclasses
import math
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jaxbert
from jaxbert import console
from jaxbert.config.recipes import EDITION
from jaxbert.config.sections import Config
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.runs.run_folder import RunFolder, Sections
from jaxbert.storage import SCRATCH, absolute, is_vacant, make_folder, sole_writer
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.metrics_log import read_metrics

# The keys that a resumed run may change, since none of them changes its mathematics.
MAY_CHANGE = (
    "mesh.",
    "speed.",
    "checkpoint.",
    "evaluation.",
    "train.accumulation",
    "train.log_every",
    "train.trackers",
)
_REMEDY = "To resume it, use what it began with. To start a new run, choose another --out."
_Config = TypeVar("_Config", bound=Config)


@dataclasses.dataclass(frozen=True)
class Identity:
    """Says what a run is apart from its config. run.json keeps all of it but the tokenizer, which has a folder."""

    command: str
    recipe: str
    data: dict[str, Any]  # with a path and a fingerprint
    init: dict[str, Any] | None  # with a name and a fingerprint
    tokenizer: Tokenizer
    teacher: dict[str, Any] | None = None  # with a name and a fingerprint
    branch: dict[str, Any] | None = None  # with a name, a step and what changed there
    edition: int = EDITION  # of the built-in recipes

    def fingerprints(self) -> dict[str, Any]:
        """Returns what every host must agree on, under names that a message can use."""
        records = {"the data": self.data, "the starting model": self.init, "the teacher": self.teacher}
        found = {f"the fingerprint of {name}": record["fingerprint"] for name, record in records.items() if record}
        found["the step to branch from"] = self.branch and self.branch["step"]
        return found | {"the tokenizer": self.tokenizer.fingerprint, "jaxbert's version": jaxbert.__version__}


def check_folder(run: RunFolder, settings: Config, identity: Identity) -> None:
    """Raises a UserError unless the folder is empty, holds no training yet, or holds this very run."""
    if not run.exists():
        if not is_vacant(run.path):
            raise UserError(f"{run.path} is not empty and is not a run. Nothing is overwritten: choose another --out.")
        return
    manifest, data = run.manifest(), identity.data
    if not run.has_checkpoint() and (
        manifest.get("branch") or not any(line["step"] for line in read_metrics(run.path))
    ):
        return  # it never trained, so there is nothing to lose
    if manifest["command"] != identity.command:
        raise UserError(f"{run.path} holds a run of `jaxbert {manifest['command']}`. Choose another --out.")
    run.require_same_rows()
    if not run.tokenizer().gives_same_ids(identity.tokenizer):
        raise UserError(f"{run.path} was trained with another tokenizer than this command would use. {_REMEDY}")
    if manifest["data"]["fingerprint"] != data["fingerprint"]:
        raise UserError(
            f"{run.path} was trained on other data ({manifest['data']['path']}) than {data['path']}. {_REMEDY}"
        )
    if identity.branch and identity.branch != manifest.get("branch"):
        raise UserError(f"{run.path} did not branch from {identity.branch['name']}. {_REMEDY}")
    began = manifest["init"] or {}
    if began.get("fingerprint") != (identity.init or {}).get("fingerprint"):
        start = f"from {began['name']}" if began else "without --init"
        raise UserError(f"{run.path} began {start}, and this command would begin with other weights. {_REMEDY}")
    if identity.teacher and identity.teacher["fingerprint"] != manifest["teacher"]["fingerprint"]:
        raise UserError(
            f"{run.path} learned from {manifest['teacher']['name']}, and this teacher has other weights. {_REMEDY}"
        )
    if not run.has_checkpoint() and manifest.get("edition", 1) < identity.edition:
        return  # it stopped before its first checkpoint, and the same command starts it again with today's recipe
    earlier = settings.parse(run.config())
    changes = settings.changes_from(earlier)
    if conflicts := [change for key, change in changes.items() if not key.startswith(MAY_CHANGE)]:
        remedy = _REMEDY
        if identity.command == "pretrain" and settings.flat()["train.steps"] > earlier.flat()["train.steps"]:
            in_place = " in place of --init" if began and not manifest.get("branch") else ""
            remedy = (
                f"To train it for longer, give this command a new --out, and --from {run.path}{in_place}. "
                f"That reads on through the rows and warms the rate up again. {_REMEDY}"
            )
        raise UserError(f"{run.path} holds a run with another config: {'; '.join(conflicts)}. {remedy}")


@contextlib.contextmanager
def claimed(run: RunFolder, settings: _Config, identity: Identity, overrides: Sections) -> Iterator[_Config]:
    """Locks the folder, starts or updates its run.json, and yields the settings to train with."""
    hosts.require_alike(lambda: identity.fingerprints() | settings.flat())
    hosts.together(lambda: check_folder(run, settings, identity))
    _require_shared(run.path)
    with contextlib.ExitStack() as held:

        def claim() -> Sections:
            held.enter_context(sole_writer(run.path))
            check_folder(run, settings, identity)  # another process may have got there first
            if run.has_checkpoint():
                run.update_config(_resumed(run, settings, overrides).sections())
            else:
                notes = {name: value for name, value in vars(identity).items() if name != "tokenizer"}
                run.start(notes, settings.sections(), identity.tokenizer)
            return run.config()

        yield settings.parse(hosts.from_leader(claim))


def _require_shared(folder: Path) -> None:
    """Raises a UserError unless the leader can read what every host writes, as a checkpoint needs."""
    if hosts.count() == 1:
        return
    own = folder / (SCRATCH + uuid.uuid4().hex)

    def leave_mark() -> tuple[str, str]:
        make_folder(folder)
        own.write_bytes(b"here")
        return own.name, str(absolute(folder))

    marks = hosts.together(leave_mark)
    seen = hosts.from_leader(lambda: [(folder / name).exists() for name, _ in marks])
    own.unlink()
    if not all(seen):
        host = seen.index(False)
        raise UserError(
            f"The hosts do not share a run folder: host 0 writes to {marks[0][1]}, and cannot see what host {host} "
            f"writes to {marks[host][1]}. Give them one --out, in a bucket (gs://) or on a disk that all have mounted."
        )


def _resumed(run: RunFolder, settings: Any, overrides: Sections) -> Any:
    """Prints what changed. The run keeps fewer checkpoints only if an override asks, and not if one is forgotten."""
    earlier = settings.parse(run.config())
    keep, is_asked = earlier.checkpoint.keep, "keep" in overrides.get("checkpoint", {})
    if not is_asked and (keep or math.inf) > (settings.checkpoint.keep or math.inf):
        settings = dataclasses.replace(settings, checkpoint=settings.checkpoint.model_copy(update={"keep": keep}))
    if changes := settings.changes_from(earlier):
        console.say(f"Since the last start: {'; '.join(changes.values())}.")
    return settings
