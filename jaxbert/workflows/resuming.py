"""Whether a command may write to a run folder: it must be new, or hold the very run that the command describes."""

import dataclasses
import math

from jaxbert import console
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import is_vacant
from jaxbert.runs.folder import RunFolder
from jaxbert.training.metrics_log import read_metrics
from jaxbert.workflows.config_files import Overrides, read_overrides
from jaxbert.workflows.origin import Origin
from jaxbert.workflows.run_config import RunConfig

# None of these changes the mathematics.
_MAY_CHANGE = ("mesh.", "speed.", "checkpoint.", "evaluation.", "train.accumulation", "train.log_every")
_REMEDY = "To resume it, use what it began with. To start a new run, choose another --out."


def check_folder(run: RunFolder, settings: RunConfig, store: Store, origin: Origin | None) -> None:
    if not run.exists():
        if not is_vacant(run.path):
            raise UserError(f"{run.path} is not empty and is not a run. Nothing is overwritten: choose another --out.")
        return
    manifest = run.manifest()
    if not run.has_checkpoint() and not any(line["step"] for line in read_metrics(run.path)):
        return  # it never trained, so there is nothing to lose
    if not run.tokenizer().gives_same_ids(store.tokenizer):
        raise UserError(f"{run.path} was trained with another tokenizer than that of {store.path}. {_REMEDY}")
    if manifest["data"]["fingerprint"] != store.fingerprint:
        raise UserError(
            f"{run.path} was trained on other data ({manifest['data']['path']}) than {store.path}. {_REMEDY}"
        )
    began = manifest["init"] or {}
    if began.get("fingerprint") != (origin.record["fingerprint"] if origin else None):
        start = f"with --init {began['name']}" if began else "without --init"
        raise UserError(f"{run.path} began {start}, and this command would begin with other weights. {_REMEDY}")
    changes = settings.changes_from(RunConfig.parse(run.config()))
    if conflicts := [change for key, change in changes.items() if not key.startswith(_MAY_CHANGE)]:
        raise UserError(f"{run.path} holds a run with another config: {'; '.join(conflicts)}. {_REMEDY}")


def resumed(run: RunFolder, settings: RunConfig, overrides: Overrides) -> RunConfig:
    """Says what changed. Fewer checkpoints are kept only if an override asks, not because one was forgotten."""
    earlier = RunConfig.parse(run.config())
    keep = earlier.checkpoint.keep
    if "keep" not in read_overrides(overrides).get("checkpoint", {}) and (keep or math.inf) > (
        settings.checkpoint.keep or math.inf
    ):
        settings = dataclasses.replace(settings, checkpoint=settings.checkpoint.model_copy(update={"keep": keep}))
    if changes := settings.changes_from(earlier):
        console.say(f"Since the last start: {'; '.join(changes.values())}.")
    return settings
