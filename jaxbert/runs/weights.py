"""Loads a MODEL's network, parameters and tokenizer, from a run or from a Hugging Face folder."""

import functools
import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

from jaxbert import console
from jaxbert.data.store import Data
from jaxbert.errors import RunError, UserError
from jaxbert.hub.download import ModelFiles
from jaxbert.hub.lineage import Lineage, read_lineage
from jaxbert.hub.reading import read_network, read_release
from jaxbert.hub.release import Release, TaskHead, parts_of
from jaxbert.layers.network import Params
from jaxbert.layers.networks import NETWORKS
from jaxbert.runs.locating import Checkpoint, locate
from jaxbert.runs.run_folder import RunFolder
from jaxbert.storage import PathLike
from jaxbert.tasks import TASKS
from jaxbert.text.tokenizers.new_words import added_words
from jaxbert.training.checkpoints import Checkpoints, Damaged
from jaxbert.training.train_config import TrainConfig

_PAUSES_SECONDS = (0, 0.05, 0.1, 0.2, 0.4)  # before each further try at reading a checkpoint


@dataclass(frozen=True, kw_only=True)
class Weights(Release):
    """Holds a loaded model, and where it came from."""

    name: str
    run: RunFolder | None = None
    step: int | None = None
    revision: str | None = None  # the commit of a hub model
    lineage: Lineage = field(default_factory=dict)  # the released model that it descends from, and its licence
    aids: Params = field(default_factory=dict)  # parts that serve only training, such as a student's projections

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the parameters, by which a resumed run knows its starting model."""
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.params):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:32]

    def warn_of_untrained_positions(self, length: int) -> None:
        """Warns if rows of that length are longer than any that the model was trained on."""
        if length > self.trained_length:
            console.warn(f"Rows have {length} tokens, and {self.name} was trained on at most {self.trained_length}.")

    def require_tokenizer_of(self, store: Data, remedy: str = "") -> None:
        """Raises a UserError unless the store's token ids mean what the model's do. `remedy` adds to its advice."""
        if self.tokenizer.gives_same_ids(store.tokenizer):
            return
        if words := added_words(self.tokenizer, store.tokenizer):
            raise UserError(
                f"{store.path} has {len(words):,} added words that {self.name} lacks, and losses over two vocabularies "
                "cannot be compared. See step 0 of `pretrain --init`, or prepare the text without --add-words."
            )
        raise UserError(
            f"{store.path} was prepared with another tokenizer than that of {self.name}, so their ids mean "
            f"different things. Prepare the text again with --tokenizer {self.name}.{remedy}"
        )


def open_weights(model: PathLike) -> Weights:
    """Loads the model that a MODEL argument names."""
    found = locate(model, with_weights=False)
    if isinstance(found, Checkpoint):
        return _from_run(str(model), found)
    read_network(found.folder, str(model))  # refuses an unsupported model before its weights are downloaded
    files = locate(model, with_weights=True)
    assert isinstance(files, ModelFiles)
    release, report = read_release(files, str(model))
    console.say(report)
    return Weights(**vars(release), name=str(model), revision=files.commit, lineage=read_lineage(files))


def _lineage_of(run: RunFolder) -> Lineage:
    """Returns the lineage of the model that the run started from, or else of its teacher."""
    manifest = run.manifest()
    for record in filter(None, (manifest["init"], manifest.get("teacher"))):
        if record.get("lineage"):
            return record["lineage"]
        if record.get("revision") and not Path(record["name"]).is_absolute():  # older runs noted only the hub id
            return {"base_model": record["name"]}
    return {}


def _from_run(name: str, checkpoint: Checkpoint) -> Weights:
    run = checkpoint.run
    config = run.config()
    if not run.has_checkpoint():
        raise UserError(f"{run.path} has no checkpoint yet. Train until the first (see checkpoint.every).")
    step, best, params, scores = _read_checkpoint(checkpoint)
    network = NETWORKS.choose(config["model"].get("architecture")).parse("model", config["model"])
    inherited, head = (run.manifest()["init"] or {}).get("trained_length", 0), None
    tokenizer = run.tokenizer()
    task = TASKS.choose(config["task"].get("name")).parse("task", config["task"]) if "task" in config else None
    embedder = task.embedder(config["train"]["seq_len"]) if task else None
    if task and "task_head" in params:
        task, params["task_head"] = task.finished(params["task_head"], scores)
        tokenizer = task.exported_tokenizer(tokenizer)
        settings = task.model_dump(mode="json", exclude={"labels"})
        head = TaskHead(task.kind, task.labels, task.problem_type, settings, config["train"]["seq_len"])
    if (head or embedder) and checkpoint.step == "latest" and best != step:
        console.say(f"This is the last step, {step:,}. {run.path}@best, step {best:,}, did better on the dev set.")
    length = (
        config["train"]["seq_len"]
        if "task" in config
        else TrainConfig.parse("train", config["train"]).phase_at(step - 1).seq_len
    )
    aids = {part: params.pop(part) for part in list(params) if part not in parts_of(network)}
    return Weights(
        network,
        params,
        tokenizer,
        max(length, inherited),
        head,
        embedder,
        name=name,
        run=run,
        step=step,
        aids=aids,
        lineage=_lineage_of(run),
    )


def _read_checkpoint(wanted: Checkpoint) -> tuple[int, int | None, Params, dict[str, float]]:
    """Returns the step that `wanted` names, the run's best step, and the former's parameters and held-out scores.

    A run that is still training deletes old checkpoints at any moment. That looks like damage, but only briefly.
    """
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            checkpoints = Checkpoints(wanted.run.checkpoints)
            step, best = choose_step(checkpoints, wanted), checkpoints.best_step()
            return step, best, checkpoints.read_params(step), checkpoints.read_progress(step)["heldout"]
        except (Damaged, RunError):
            if (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def choose_step(checkpoints: Checkpoints, wanted: Checkpoint) -> int:
    """Returns the step that a number, "best" or "latest" stands for, or raises a UserError that lists the choices."""
    steps = checkpoints.steps()
    choices = {str(step): step for step in steps} | {"latest": steps[-1]}
    if (best := checkpoints.best_step()) is not None:
        choices["best"] = best
    if wanted.step not in choices:
        raise UserError(f"{wanted.run.path} has no checkpoint @{wanted.step}. Choose from: {', '.join(choices)}.")
    return choices[wanted.step]
