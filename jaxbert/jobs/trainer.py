"""Takes a job's run folder to its last step, from its latest checkpoint or from the start."""

import contextlib
from collections.abc import Mapping
from typing import Any

from jaxbert import console
from jaxbert.hardware import hosts
from jaxbert.hardware.limits import explaining_out_of_memory
from jaxbert.hardware.mesh import Mesh
from jaxbert.jobs.job import Job
from jaxbert.jobs.recovery import Restored, rescore, restore_latest
from jaxbert.jobs.resuming import check_folder, claimed
from jaxbert.layers.network import Params
from jaxbert.runs.run_folder import RunFolder
from jaxbert.training import signals
from jaxbert.training.checkpoint_writer import CheckpointWriter, memory_gb
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.loop import Loop
from jaxbert.training.metrics_log import copy_logs, metrics_log, read_metrics
from jaxbert.training.retention import CheckpointConfig
from jaxbert.training.stage import CompiledStage, Stage, shape_name
from jaxbert.training.step import State, TrainStep
from jaxbert.training.trackers import TrackedRun, check_trackers


class Trainer:
    """Trains jobs on the devices at hand. Jobs that differ only in their seed may share one, and compile once."""

    def __init__(self) -> None:
        self._mesh: Mesh | None = None
        self._compiled: dict[int, CompiledStage] = {}  # by the stage's first step

    def train(self, job: Job, run: RunFolder, profile: bool = False) -> None:
        """Trains `job` into `run`. After SIGTERM or Ctrl-C it saves a checkpoint, and does not return.

        With `profile`, a few steps of each stage are traced into the run's folder `profile`.
        """
        # Everything that can be refused is, before the folder is touched.
        check_folder(run, job.config, job.identity)
        check_trackers(job.config.train.trackers)
        mesh = self._mesh = self._mesh or Mesh(job.config.mesh)
        for stage in job.stages:
            mesh.check_batch(stage.train.batch_size, stage.train.least_accumulation)
        earlier = run.manifest() if run.exists() and run.has_checkpoint() else {}

        with (
            claimed(run, job.config, job.identity, job.overrides) as config,
            explaining_out_of_memory(job.config.train.least_accumulation),
        ):
            stages = job.stages_in(run, mesh)
            for stage in stages:
                self._build(stage, mesh, job)
            if job.branch:
                job.branch.begin(run, self._compiled[0].step, config.checkpoint)
                earlier = earlier or job.branch.source.manifest()

            def state_at(step: int) -> State:
                stage = next((stage for stage in stages if step <= stage.last_step), stages[-1])
                return self._compiled[stage.first_step].step.abstract_state

            restored = restore_latest(run, state_at)
            start = restored.step if restored else 0
            if start >= stages[-1].last_step:
                console.say(f"{run.path} has already finished its steps up to {stages[-1].last_step:,}.")
                return
            self._compile(stages, start, run, earlier)
            for stage in stages:
                if start < stage.last_step:
                    self._train_stage(job, stage, run, config.checkpoint, restored, profile)
                    restored = None

    def _build(self, stage: Stage, mesh: Mesh, job: Job) -> None:
        if stage.first_step not in self._compiled:
            compiled = self._compiled[stage.first_step] = CompiledStage(stage, mesh, job.config.speed)
            console.say(f"{compiled.step.parameter_count:,} parameters on {mesh}: {stage.description}")
            if describe := stage.optimizer.kind.describe:
                console.say(describe(stage.optimizer))
            if not stage.heldout:
                console.warn("The data has no held-out text, so this run cannot show whether it learns or memorises.")

    def _compile(self, stages: list[Stage], start: int, run: RunFolder, earlier: Mapping[str, Any]) -> None:
        """Compiles all that is left to run before any of it trains, and records each accumulation in run.json."""
        for number, stage in enumerate(stages):
            if start < stage.last_step:
                recorded = _recorded_accumulations(earlier, number, stage)
                self._compiled[stage.first_step].compile(stage, max(0, start - stage.first_step), recorded)
        chosen = [self._compiled[stage.first_step].accumulations for stage in stages]
        hosts.from_leader(lambda: run.update_notes(accumulation=chosen))

    def _train_stage(
        self, job: Job, stage: Stage, run: RunFolder, config: CheckpointConfig, restored: Restored | None, profile: bool
    ) -> None:
        compiled, start = self._compiled[stage.first_step], restored.step if restored else stage.first_step
        if (size := memory_gb(compiled.step.abstract_state)) > config.max_memory_gb:
            console.say(f"The recurrent memory, {size:.3g} GB, is past checkpoint.max_memory_gb and is not saved.")
        if restored and start > stage.first_step:
            state, progress = _resumed_state(compiled.step, restored), restored.progress
        else:
            state, progress = _new_state(job, stage, compiled.step, run)
        state = compiled.step.with_frozen(state, _frozen_parts(stage, compiled.step))
        if restored:
            rescore(run, stage, compiled, state.frozen)
        with (
            contextlib.ExitStack() as until_saved,
            contextlib.closing(CheckpointWriter(run.checkpoints, config)) as checkpoints,
        ):
            caught = until_saved.enter_context(signals.deferred())
            hosts.from_leader(lambda: copy_logs(run.path, run.path, start, progress.get("log")))
            first_loss = hosts.from_leader(lambda: _loss_at_step_0(run)) if not stage.first_step else None
            tracked = TrackedRun(str(run.path), run.id(), run.path, job.config.sections(), start)
            with metrics_log(tracked, job.config.train.trackers) as log:
                for warning in restored.warnings if restored else ():
                    log.warn(start, warning)
                loop = Loop(stage, compiled, checkpoints, log, progress, caught, first_loss)
                if job.scores_its_start and not start:
                    job.check_start(loop.evaluate(state, 0))
                loop.run(state, start, config, run.path / "profile" if profile else None)
        if number := max(hosts.gather(int(caught.number))):
            saved = max(Checkpoints(run.checkpoints).steps(), default=0)
            console.say(f"Stopped, with step {saved:,} saved. The same command again resumes.")
            signals.obey(number)


def last_lines(job: Job, run: RunFolder) -> dict[str, Any]:
    """Returns a finished run's `step`, and the last `train`, `heldout` and any `probes` lines of its log."""
    last = {line["split"]: line for line in read_metrics(run.path)}
    return {"step": job.stages[-1].last_step, "train": None, "heldout": None} | last


def _loss_at_step_0(run: RunFolder) -> float | None:
    return next((line.get("loss") for line in read_metrics(run.path) if line["step"] == 0), None)


def _recorded_accumulations(manifest: Mapping[str, Any], number: int, stage: Stage) -> dict[str, int]:
    """Returns what an earlier start used for that stage. Keeping it keeps the dropout masks of an unbroken run."""
    if "accumulation" in manifest:
        return manifest["accumulation"][number]
    # A run from before `auto` has no record, and its config holds one number for every shape.
    given = manifest.get("config", {}).get("train", {}).get("accumulation")
    return dict.fromkeys(map(shape_name, stage.batch_shapes()), given) if isinstance(given, int) else {}


def _new_state(job: Job, stage: Stage, step: TrainStep, run: RunFolder) -> tuple[State, dict[str, Any]]:
    """Returns a stage's first state. One that follows another takes over the parts that they share."""
    wanted = step.abstract_state.params
    params, progress = job.starting_params(wanted), {}
    if stage.first_step:
        reader = Checkpoints(run.checkpoints)
        earlier, progress = reader.read_params(stage.first_step), reader.read_progress(stage.first_step)
        params = params | {part: tree for part, tree in earlier.items() if part in wanted}
    return step.initial_state(params, stage.train.seed), progress


def _resumed_state(step: TrainStep, restored: Restored) -> State:
    console.say(f"Resuming from step {restored.step:,}.")
    state = restored.state
    if state.memory is None and step.abstract_state.memory is not None:
        if memory_gb(step.abstract_state):
            console.warn("The recurrent memory was not saved, so it starts empty.")
        state = state._replace(memory=step.mesh.zero_rows(step.abstract_state.memory))
    return state


def _frozen_parts(stage: Stage, step: TrainStep) -> Params:
    """Returns only those parts of each frozen model, such as a teacher, that the objective reads."""
    wanted = step.abstract_state.frozen
    return {model: {part: stage.frozen[model][part] for part in parts} for model, parts in wanted.items()}
