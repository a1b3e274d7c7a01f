"""`jaxbert pretrain`: start a run, or resume it."""

import contextlib
from typing import Any

from jaxbert import console
from jaxbert.data.feed import HeldoutFeed
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike, is_vacant, local_path, sole_writer
from jaxbert.runs.folder import RunFolder
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.evaluation import Evaluator
from jaxbert.training.loop import Loop
from jaxbert.training.mesh import Mesh
from jaxbert.training.metrics_log import MetricsLog, read_metrics
from jaxbert.training.step import TrainStep
from jaxbert.workflows.config_files import Overrides
from jaxbert.workflows.pretraining import Pretraining, assemble, config_for
from jaxbert.workflows.run_config import RunConfig


def pretrain(config: PathLike, data: PathLike, out: PathLike, overrides: Overrides = ()) -> dict[str, Any]:
    """Trains into the run folder `out`, from its latest checkpoint if it has one.

    Returns `step`, and the last `train` and `heldout` lines of metrics.jsonl.
    """
    store, run = Store(data), RunFolder(local_path(out))
    settings = config_for(store, config, overrides)
    _check_folder(run, settings, store)
    mesh = Mesh(settings.mesh)
    mesh.check_batch(settings.train.batch_size, settings.train.accumulation)
    parts = assemble(settings, store)
    step = TrainStep(parts.objective, settings.train, settings.optimizer, mesh)
    _describe(parts, step, settings)

    with sole_writer(run.path):
        _check_folder(run, settings, store)  # another process may have got there first
        if run.has_checkpoint():
            run.write_config(settings.sections())
        else:
            has_segments = settings.model.num_segments > 1
            tokenizer = store.tokenizer.with_segments() if has_segments else store.tokenizer.without_segments()
            run.write({"data": store.summary()}, settings.sections(), tokenizer)
        _train(run, settings, step, parts, _evaluator(settings, store, step))
    last = {line["split"]: line for line in read_metrics(run.path)}
    return {"step": settings.train.steps, "train": last.get("train"), "heldout": last.get("heldout")}


def _check_folder(run: RunFolder, settings: RunConfig, store: Store) -> None:
    if not run.exists():
        if not is_vacant(run.path):
            raise UserError(
                f"{run.path} is not empty and is not a run, and nothing is overwritten. Choose another --out."
            )
        return
    if not run.has_checkpoint() and not any(line["step"] for line in read_metrics(run.path)):
        return  # it never trained, so there is nothing to lose
    remedy = "To resume it, use what it began with. To start a new run, choose another --out."
    if not run.tokenizer().gives_same_ids(store.tokenizer):
        raise UserError(f"{run.path} was trained with another tokenizer than that of {store.path}. {remedy}")
    if (earlier := run.manifest()["data"])["fingerprint"] != store.fingerprint:
        raise UserError(f"{run.path} was trained on other data ({earlier['path']}) than {store.path}. {remedy}")
    if conflicts := settings.conflicts_with(RunConfig.parse(run.config())):
        raise UserError(f"{run.path} holds a run with another config: {'; '.join(conflicts)}. {remedy}")


def _describe(parts: Pretraining, step: TrainStep, settings: RunConfig) -> None:
    console.say(
        f"{step.parameter_count:,} parameters on {step.mesh}: {settings.train.steps:,} steps of "
        f"{settings.train.batch_size:,} rows, {parts.feed.epochs(settings.train.steps):,.2f} epochs."
    )
    for rows in parts.feed.phases.values():
        console.say(rows.describe())


def _evaluator(settings: RunConfig, store: Store, step: TrainStep) -> Evaluator | None:
    if not store.heldout:
        console.warn(f"{store.path} has no held-out text, so this run cannot show whether it learns or memorises.")
        return None
    train = settings.train
    # One length throughout, so that every line and checkpoint can be compared.
    heldout = HeldoutFeed(store, settings.rows, train.phases[0].seq_len, settings.evaluation.rows)
    return Evaluator(step.objective, heldout, step.mesh, train.batch_size // train.accumulation)


def _train(
    run: RunFolder, settings: RunConfig, step: TrainStep, parts: Pretraining, evaluator: Evaluator | None
) -> None:
    train = settings.train
    with contextlib.closing(Checkpoints(run.checkpoints, settings.checkpoint)) as checkpoints:
        start = max(checkpoints.steps(), default=0)
        if start >= train.steps:
            console.say(f"{run.path} has already finished its {train.steps:,} steps.")
            return
        if start:
            console.say(f"Resuming from step {start:,}.")
        state, spent = checkpoints.restore(start, step.abstract_state) if start else (step.initial_state(), {})
        with contextlib.closing(MetricsLog(run.path, start)) as log:
            loop = Loop(
                step,
                parts.feed,
                evaluator,
                checkpoints,
                log,
                train,
                settings.evaluation.every,
                settings.checkpoint.every,
            )
            loop.spent.update(spent)
            loop.run(state, start)
