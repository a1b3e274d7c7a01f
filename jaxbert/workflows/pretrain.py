"""`jaxbert pretrain`: start a run, or resume it."""

import contextlib
from typing import Any

from jaxbert import console
from jaxbert.data.feed import heldout_feed
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike, local_path, sole_writer
from jaxbert.runs.folder import RunFolder
from jaxbert.text.tokenizer import Tokenizer
from jaxbert.training.checkpoints import Checkpoints, memory_gb
from jaxbert.training.evaluation import Evaluator
from jaxbert.training.hardware import explaining_out_of_memory
from jaxbert.training.loop import Loop
from jaxbert.training.mesh import Mesh
from jaxbert.training.metrics_log import MetricsLog, read_metrics
from jaxbert.training.objective import Feed
from jaxbert.training.step import TrainStep
from jaxbert.workflows.config_files import Overrides, names_a_network
from jaxbert.workflows.origin import Origin
from jaxbert.workflows.pretraining import assemble, config_for
from jaxbert.workflows.resuming import check_folder, resumed
from jaxbert.workflows.run_config import RunConfig


def pretrain(
    config: PathLike, data: PathLike, out: PathLike, overrides: Overrides = (), *, init: PathLike | None = None
) -> dict[str, Any]:
    """Trains into the run folder `out`, from its latest checkpoint if it has one.

    `init` is a MODEL to continue from. Returns `step`, and the last `train` and `heldout` lines of metrics.jsonl.
    """
    store, run = Store(data), RunFolder(local_path(out))
    if not names_a_network(config, overrides) and init is None:
        raise UserError(f"{config} describes no network. Give --init MODEL, or add a `model` section or `extends:`.")
    origin = None if init is None else Origin.of(init, run, store)
    settings = config_for(store, config, overrides, origin.record if origin else None)
    check_folder(run, settings, store, origin)
    train, mesh = settings.train, Mesh(settings.mesh)
    mesh.check_batch(train.batch_size, train.accumulation)
    parts = assemble(settings, store)
    step = TrainStep(parts.objective, train, settings.optimizer, mesh)
    console.say(
        f"{step.parameter_count:,} parameters on {mesh}: {train.steps:,} steps of {train.batch_size:,} rows, "
        f"{parts.feed.epochs(train.steps):,.2f} epochs."
    )
    for rows in parts.feed.phases.values():
        console.say(rows.describe())
    evaluator = _evaluator(settings, store, step)

    with sole_writer(run.path):
        check_folder(run, settings, store, origin)  # another process may have got there first
        if run.has_checkpoint():
            settings = resumed(run, settings, overrides)
            run.update_config(settings.sections())
        else:
            notes = {"recipe": str(config), "data": store.summary(), "init": origin.record if origin else None}
            run.start(notes, settings.sections(), _tokenizer(settings, store, origin))
        with explaining_out_of_memory(train.accumulation):
            _train(run, settings, step, parts.feed, evaluator, origin)
    last = {line["split"]: line for line in read_metrics(run.path)}
    return {"step": train.steps, "train": last.get("train"), "heldout": last.get("heldout")}


def _tokenizer(settings: RunConfig, store: Store, origin: Origin | None) -> Tokenizer:
    """The store's, with the template for pairs that suits the network."""
    if origin and origin.weights:
        return store.tokenizer.with_template_of(origin.weights.tokenizer)
    return settings.model.template(store.tokenizer)


def _evaluator(settings: RunConfig, store: Store, step: TrainStep) -> Evaluator | None:
    if not store.heldout:
        console.warn(f"{store.path} has no held-out text, so this run cannot show whether it learns or memorises.")
        return None
    train = settings.train
    # One length throughout, so that every line and checkpoint can be compared.
    seq_len, batch_size = train.phases[0].seq_len, train.batch_size // train.accumulation
    heldout = heldout_feed(store, settings.rows, seq_len, settings.evaluation.rows, batch_size)
    return Evaluator(step.objective, heldout, step.mesh)


def _train(
    run: RunFolder, settings: RunConfig, step: TrainStep, feed: Feed, evaluator: Evaluator | None, origin: Origin | None
) -> None:
    train, intervals = settings.train, (settings.evaluation.every, settings.checkpoint.every)
    with contextlib.closing(Checkpoints(run.checkpoints, settings.checkpoint)) as checkpoints:
        start = max(checkpoints.steps(), default=0)
        if start >= train.steps:
            console.say(f"{run.path} has already finished its {train.steps:,} steps.")
            return
        if (size := memory_gb(step.abstract_state)) > settings.checkpoint.max_memory_gb:
            console.say(f"The recurrent memory, {size:.3g} GB, is past checkpoint.max_memory_gb and will not be saved.")
        if start:
            console.say(f"Resuming from step {start:,}.")
            state, spent = checkpoints.restore(start, step.abstract_state)
            if state.memory is None:
                state = state._replace(memory=step.mesh.zero_rows(step.abstract_state.memory))
                if size:
                    console.warn("The recurrent memory was not saved, so it starts empty.")
        else:
            given = origin.starting_params(settings.model, run.tokenizer(), step.shardings.params) if origin else None
            state, spent = step.initial_state(given), {}
        with contextlib.closing(MetricsLog(run.path, start)) as log:
            loop = Loop(step, feed, evaluator, checkpoints, log, train, *intervals)
            loop.spent.update(spent)
            if not start and (scores := loop.evaluate(state, 0)) and origin:
                origin.judge(scores)
            loop.run(state, start)
