"""Checks a jaxbert command that will run on other machines, without training and without writing anything.

python launch/check.py --hardware v5e-64 -- pretrain roberta/base --data gs://BUCKET/data --out gs://BUCKET/run

Run it in the checkout that the workers will get. It reads models and a task's files, but not the text of a store.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import jax
import typer

from jaxbert import buckets, console, libtpu
from jaxbert.cli.app import app, take_plugins
from jaxbert.commands.evaluate import evaluation_settings
from jaxbert.commands.glue import task_folders
from jaxbert.commands.predict import task_settings
from jaxbert.commands.yardsticks import read_yardstick
from jaxbert.config.recipes import read_overrides
from jaxbert.config.task_config import finetune_config
from jaxbert.data.mixture import open_data
from jaxbert.data.store import Data, StoreOutline
from jaxbert.errors import UserError, describe, exit_code
from jaxbert.hardware.chips import Hardware
from jaxbert.hardware.mesh import Mesh, MeshConfig
from jaxbert.jobs.resolve import resolve
from jaxbert.jobs.resuming import check_folder
from jaxbert.jobs.task_job import TaskFiles
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import open_weights
from jaxbert.storage import PathLike, any_path, local_path
from jaxbert.tasks.examples import FileOptions, file_options
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV

Given = dict[str, Any]  # the command's arguments, by the names of its parameters in jaxbert/cli/app.py
_INPUTS = ("config", "model", "models", "init", "branch_from", "teacher", "train", "dev", "file", "tasks_dir", "data")
_MOST_CHIPS_ON_ONE_HOST = 8


def check(arguments: list[str], hardware: Hardware | None, mounted: Path | None, cache_gb: float | None) -> None:
    """Raises a UserError if the workers would refuse the command.

    Args:
        arguments: The command, without the word `jaxbert`.
        hardware: What it will run on. JAX must have as many devices here.
        mounted: A folder that only the workers have.
        cache_gb: The room that a worker has for copies of stores.
    """
    verb, given = _parse(arguments)
    unreadable = _inputs_on_workers_only(given, mounted)
    if unreadable:
        console.warn(f"What is in {mounted} cannot be checked from here, nor what depends on it.")
    if unreadable - {"data"}:
        return
    data = _outline(given["data"], cache_gb) if given.get("data") and not unreadable else None
    if verb in ("glue", "compare"):
        _check_comparison(given, hardware)
    elif verb in ("evaluate", "predict", "embed"):
        _check_scoring(verb, given, data, hardware)
    else:
        _check_training(verb, given, data, hardware)


def _parse(arguments: list[str]) -> tuple[str, Given]:
    """Parses the command with jaxbert's own parser, but does not call it."""
    verb, *words = take_plugins(arguments)
    group: Any = typer.main.get_command(app)
    if verb not in group.commands:
        raise UserError(f"jaxbert has no command {verb}.")
    try:
        return verb, group.commands[verb].make_context(f"jaxbert {verb}", words).params
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer does not export the base class of its usage errors
            raise
        raise UserError(error.format_message()) from None


def _inputs_on_workers_only(given: Given, mounted: Path | None) -> set[str]:
    """Returns the parameters that name something in `mounted`, and refuses any other path outside the checkout."""
    found = set()
    for name in _INPUTS:
        value = given.get(name) or ()
        for word in [value] if isinstance(value, str) else value:
            if "://" in word:
                continue
            path = local_path(word)
            if mounted and path.is_relative_to(mounted):
                found.add(name)
            elif path.is_absolute() or not path.resolve().is_relative_to(Path.cwd()):
                raise _not_on_workers(word)
    return found


def _not_on_workers(path: PathLike) -> UserError:
    return UserError(
        f"The workers will not have {path}. They get only the checkout's files that git does not ignore, by relative "
        "paths. Put it in a bucket, and give its gs:// path."
    )


def _outline(data: list[str], cache_gb: float | None) -> Data:
    """Opens the stores without their text, and refuses them if a worker could not hold its copies."""
    copied: list[StoreOutline] = []

    def open_store(path: PathLike) -> StoreOutline:
        if not buckets.is_bucket(path) and not local_path(path).exists():
            raise _not_on_workers(path)
        store = StoreOutline(path)
        if buckets.is_bucket(path):
            copied.append(store)
        return store

    outline = open_data(data, open_store)
    needed_gb = sum(store.size_in_bytes for store in copied) / 1e9
    if cache_gb is not None and needed_gb > cache_gb:
        raise UserError(
            f"Each worker would copy {needed_gb:.3g} GB of {outline.path}, and has room for {cache_gb:g} GB. Put the "
            "store on a disk that all of them mount: see docs/launching.md."
        )
    return outline


def _check_training(verb: str, given: Given, data: Data | None, hardware: Hardware | None) -> None:
    run, files = RunFolder(any_path(given["out"])), None
    if given.get("task") and given.get("train"):
        files = TaskFiles.find(given["task"], given["train"], given["dev"], _file_options(given))
    elif any(map(given.get, ("task", "train", "dev"))) or not given["data"]:
        raise UserError("Give --data DATA for plain text, or --task TASK --train FILE for a task.")
    job = resolve(
        given["config"],
        given["overrides"] or (),
        data=data,
        files=files,
        init=given["model"] if verb == "finetune" else given["init"],
        teacher=given.get("teacher"),
        branch_from=given.get("branch_from"),
        run=run,
        new_vocabulary=given.get("new_vocabulary", False),
    )
    if data or files:
        check_folder(run, job.config, job.identity)
    if mesh := _mesh(job.config.mesh, hardware):
        mesh.check_batch(job.config.train.batch_size, job.config.train.least_accumulation)


def _check_comparison(given: Given, hardware: Hardware | None) -> None:
    overrides = [word for word in given["models"] if "=" in word and not buckets.is_bucket(word)]
    models = [word for word in given["models"] if word not in overrides]
    if "tasks_dir" in given:
        tasks = list(task_folders(local_path(given["tasks_dir"])))
    elif given["train"]:
        tasks = [TaskFiles.find(given["task"], given["train"], given["dev"], _file_options(given)).task]
    else:
        for model in models:
            _check_scoring("evaluate", given | {"model": model, "overrides": overrides}, None, hardware)
        return
    if not given["out"]:
        raise UserError("Give --out DIR for the runs.")
    any_path(given["out"])
    for weights in map(open_weights, models):
        for config in (finetune_config(weights, task, overrides) for task in tasks):
            if mesh := _mesh(config.mesh, hardware):
                mesh.check_batch(config.train.batch_size, config.train.least_accumulation)


def _check_scoring(verb: str, given: Given, data: Data | None, hardware: Hardware | None) -> None:
    weights, overrides = open_weights(given["model"]), given["overrides"] or ()
    if given.get("data"):
        if data:
            weights.require_tokenizer_of(data)
        mesh_config = evaluation_settings(weights, overrides)["mesh"]
    elif verb == "embed" or (
        given.get("dev") and read_yardstick(given["task"], given["dev"], _file_options(given), overrides, weights)
    ):
        mesh_config = MeshConfig.parse("mesh", read_overrides(overrides).get("mesh", {}))
    elif source := given.get("dev") or given.get("file"):
        task, _, mesh_config, _ = task_settings(weights, given.get("task"), overrides)
        task.read(find_table(source, DEV), _file_options(given), labelled="dev" in given)
    else:
        raise UserError("Give --data DATA to score a pretrained model, or --dev FILE for a fine-tuned one.")
    _mesh(mesh_config, hardware)


def _file_options(given: Given) -> FileOptions:
    fields = given["text_field"] or (), given.get("label_field") or None
    return file_options(*fields, given["encoding"], given["skip_bad"], given.get("task"))


def _mesh(config: MeshConfig, hardware: Hardware | None) -> Mesh | None:
    """Builds the mesh on stand-ins for the chips. They are all on one host, so the rules for many are added here."""
    if hardware is None:
        return None
    mesh = Mesh(config)
    if mesh.size < hardware.chips and (hardware.chips > _MOST_CHIPS_ON_ONE_HOST or hardware.slices > 1):
        raise UserError(f"The mesh uses {mesh.size} of {hardware.chips} chips. On several hosts it must use them all.")
    if mesh.replicas % hardware.slices:
        raise UserError(f"mesh.data={mesh.replicas} must be a multiple of the {hardware.slices} slices.")
    return mesh


def main() -> None:
    """Exits with jaxbert's own message and exit code if the command would be refused."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hardware", help="such as v5e-64 or h100-8, to check the mesh and the batch size against")
    parser.add_argument("--mounted", type=Path, help="a folder that only the workers have")
    parser.add_argument("--cache-gb", type=float, help="the room that a worker has for copies of stores")
    parser.add_argument("arguments", nargs="+", help="jaxbert's arguments, after --")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[: end + 2])  # argparse would drop a later --
    try:
        hardware = Hardware.parse(options.hardware) if options.hardware else None
    except UserError:
        console.warn(f"jaxbert does not know {options.hardware}, so the mesh and the batch size are not checked.")
        hardware = None
    libtpu.keep_offline()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", hardware.chips if hardware else 1)
    try:
        check(words[end + 1 :] or options.arguments, hardware, options.mounted, options.cache_gb)
    except (UserError, OSError) as error:
        console.say(f"Error: {describe(error)}")
        sys.exit(exit_code(error))
    console.say("The command has passed its check.")


if __name__ == "__main__":
    main()
