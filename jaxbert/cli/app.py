"""The command line. A command imports what it needs only when it runs, so that --help is quick."""

import argparse
import atexit
import contextlib
import gc
import io
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxbert
from jaxbert import console
from jaxbert.cli import show
from jaxbert.cli.cluster import on_many_hosts, set_up_jax
from jaxbert.errors import UserError, describe, exit_code
from jaxbert.registry import PLUGINS_VARIABLE

app = typer.Typer(
    help="Pretrain BERT-family encoders from raw text, on a laptop, a GPU or a TPU.",
    epilog="Every command also takes --plugin MODULE, which imports a plugin that is not installed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_while_working = contextlib.ExitStack()


def _argument(name: str, help_text: str) -> Any:
    return typer.Argument(metavar=name, help=help_text, show_default=False)


def _option(name: str, help_text: str) -> Any:
    return typer.Option(metavar=name, help=help_text)


def _task_option(help_text: str) -> Any:
    # The flag is spelled out, since Typer 0.27 would make --TASK of an option whose value has its name.
    return typer.Option("--task", metavar="TASK", help=help_text)


Config = Annotated[str, _argument("CONFIG", "A name such as roberta/base, or a YAML file.")]
Model = Annotated[str, _argument("MODEL", "A run folder, RUN@STEP, RUN@best, a Hugging Face folder or a hub id.")]
Models = Annotated[list[str], _argument("MODEL... [KEY=VALUE]...", "Models or checkpoints, and changes to the config.")]
Overrides = Annotated[list[str] | None, _argument("[KEY=VALUE]...", "Changes to the config.")]
_DATA = _option("FOLDER[=WEIGHT]", "A folder that `jaxbert prepare` wrote. Repeat it to mix several.")
Data = Annotated[list[str], _DATA]
TextFields = Annotated[list[str] | None, _option("NAME", "The column of the text. Give it twice for pairs.")]
LabelField = Annotated[list[str] | None, _option("NAME", "The column of the label. multilabel takes one for each.")]
Dev = Annotated[str | None, _option("FILE", "Examples that choose the best checkpoint. Default: a tenth of --train.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Leave out rows that cannot be read, and count them.")]
Encoding = Annotated[str, _option("NAME", "The encoding of the files.")]
Seeds = Annotated[int, _option("N", "Train N times with different seeds, and report the median.")]
_TASKS = "classification, multilabel, regression, tagging, squad, embedding, or a GLUE task such as sst2."
_YARDSTICKS = "Without fine-tuning: minimal-pairs, similarity or retrieval."
Profile = Annotated[bool, typer.Option("--profile", help="Trace a few steps into RUN/profile.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(jaxbert.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    overrides: Overrides = None,
    out: Annotated[str, _option("DIR", "The folder to write DIR/data and DIR/run in.")] = "runs/demo",
    as_json: AsJson = False,
) -> None:
    """Train a small RoBERTa on Python's own documentation, with no download."""
    set_up_jax()
    _print(jaxbert.demo(out, overrides or ()), as_json, show.demo)


@app.command()
def prepare(
    sources: Annotated[list[str], _argument("SOURCE...", "Files, folders or patterns, local or gs://, or tfds:NAME.")],
    out: Annotated[str, _option("DATA", "A new folder for the prepared data.")],
    tokenizer: Annotated[
        str | None, _option("KIND|MODEL", "Train wordpiece (the default), bpe or unigram, or take a model's.")
    ] = None,
    vocab_size: Annotated[int | None, _option("N", "Default: the paper's size for that kind.")] = None,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Train an uncased tokenizer.")] = False,
    strip_accents: Annotated[
        bool, typer.Option("--strip-accents", help="Train a tokenizer that drops accents.")
    ] = False,
    heldout: Annotated[list[str] | None, _option("SOURCE", "Default: validation files, or 5% of the text.")] = None,
    text_field: Annotated[str, _option("NAME", "The field or column that holds the text.")] = "text",
    encoding: Encoding = "utf-8",
    document: Annotated[
        str | None, _option("END", "What ends a document in plain text: blank-line (the default), line or file.")
    ] = None,
    verbatim: Annotated[bool, typer.Option("--verbatim", help="Keep line breaks and indentation, with bpe.")] = False,
    unwrap: Annotated[bool, typer.Option("--unwrap", help="Join the lines of hard-wrapped paragraphs.")] = False,
    skip_bad: SkipBad = False,
    deduplicate: Annotated[str | None, _option("documents|lines", "Keep only the first copy of each.")] = None,
    language: Annotated[
        str, _option("CODE", "For splitting sentences and lowering capitals; en serves zh too.")
    ] = "en",
    dictionary: Annotated[str | None, _option("FILE", "Chinese words to keep whole, one a line.")] = None,
    add_words: Annotated[str | None, _option("FILE", "Words to add to the vocabulary, one a line.")] = None,
    shard: Annotated[str | None, _option("I/N", "Do only share I, from 0, of N machines that have one --out.")] = None,
    as_json: AsJson = False,
) -> None:
    """Tokenize a corpus, once for every recipe, and report what it holds."""
    _refuse_expanded_heldout(sources)
    result = jaxbert.prepare(
        sources,
        out,
        tokenizer=tokenizer,
        vocab_size=vocab_size,
        lowercase=lowercase,
        strip_accents=strip_accents,
        heldout=heldout or (),
        text_field=text_field,
        encoding=encoding,
        document=document,
        unwrap=unwrap,
        verbatim=verbatim,
        skip_bad=skip_bad,
        deduplicate=deduplicate,
        language=language,
        dictionary=dictionary,
        add_words=add_words,
        shard=shard,
    )
    _print(result, as_json, show.fields)


@app.command()
@on_many_hosts
def pretrain(
    config: Config,
    data: Data,
    out: Annotated[str, _option("RUN", "The run folder.")],
    overrides: Overrides = None,
    init: Annotated[str | None, _option("MODEL", "Start from this model's network and weights.")] = None,
    branch_from: Annotated[
        str | None, typer.Option("--from", metavar="RUN@STEP", help="Branch from this checkpoint, optimizer included.")
    ] = None,
    new_vocabulary: Annotated[
        bool, typer.Option("--new-vocabulary", help="Move the model of --init to the data's tokenizer.")
    ] = False,
    profile: Profile = False,
    as_json: AsJson = False,
) -> None:
    """Train a model. The same command again resumes it."""
    start = {"init": init, "branch_from": branch_from, "new_vocabulary": new_vocabulary}
    result = jaxbert.pretrain(config, data, out, overrides or (), profile=profile, **start)
    _print(result, as_json, lambda result: console.say(f"Step {result['step']:,} is saved in {out}."))


@app.command()
@on_many_hosts
def finetune(
    model: Model,
    task: Annotated[str, _task_option(_TASKS)],
    train: Annotated[str, _option("FILE", "The labelled examples to learn from.")],
    out: Annotated[str, _option("RUN", "The run folder.")],
    overrides: Overrides = None,
    dev: Dev = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    seeds: Seeds = 1,
    config: Annotated[str | None, _option("FILE", "A YAML file of settings, over the model's own recipe.")] = None,
    profile: Profile = False,
    as_json: AsJson = False,
) -> None:
    """Train a model on a task. The same command again resumes it."""
    columns = {"text_field": text_field or (), "label_field": label_field, "encoding": encoding, "skip_bad": skip_bad}
    _print(
        jaxbert.finetune(
            model, task, train, dev, out, overrides or (), seeds=seeds, config=config, profile=profile, **columns
        ),
        as_json,
        show.seeds,
    )


@app.command()
@on_many_hosts
def distill(
    config: Config,
    teacher: Annotated[str, _option("MODEL", "The model to imitate. For --task it must be fine-tuned.")],
    out: Annotated[str, _option("RUN", "The run folder.")],
    overrides: Overrides = None,
    data: Annotated[list[str] | None, _option("FOLDER[=WEIGHT]", "Text prepared with the teacher's tokenizer.")] = None,
    task: Annotated[str | None, _task_option(_TASKS)] = None,
    train: Annotated[str | None, _option("FILE", "The task's examples to learn from.")] = None,
    dev: Dev = None,
    init: Annotated[str | None, _option("MODEL", "A student to start from, such as the general stage's.")] = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    profile: Profile = False,
    as_json: AsJson = False,
) -> None:
    """Train a small model to imitate a large one. The same command again resumes it."""
    columns = {"text_field": text_field or (), "label_field": label_field, "encoding": encoding, "skip_bad": skip_bad}
    sources = {"data": data or None, "task": task, "train": train, "dev": dev}
    _print(
        jaxbert.distill(config, teacher, out, overrides or (), init=init, profile=profile, **sources, **columns),
        as_json,
        show.pair,
    )


@app.command()
@on_many_hosts
def evaluate(
    model: Model,
    overrides: Overrides = None,
    data: Annotated[list[str] | None, _DATA] = None,
    task: Annotated[str | None, _task_option(f"{_TASKS} {_YARDSTICKS} Default: the model's own.")] = None,
    dev: Annotated[str | None, _option("FILE", "Labelled examples.")] = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on held-out text (--data) or on a task (--dev)."""
    columns = {"text_field": text_field or (), "label_field": label_field, "encoding": encoding, "skip_bad": skip_bad}
    result = jaxbert.evaluate(model, data or None, overrides or (), task=task, dev=dev, **columns)
    _print(result, as_json, show.scores)


@app.command()
@on_many_hosts
def compare(
    models: Models,
    task: Annotated[str, _task_option(f"{_TASKS} {_YARDSTICKS}")],
    dev: Annotated[str | None, _option("FILE", "The examples to score. Default: a tenth of --train.")] = None,
    train: Annotated[str | None, _option("FILE", "The labelled examples to learn from.")] = None,
    out: Annotated[str | None, _option("DIR", "The folder to write the runs in.")] = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    seeds: Annotated[int, _option("N", "Fine-tune each model N times with different seeds.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Show whether pretraining helped on a task, beside the untrained network. The same command again resumes."""
    columns = {"text_field": text_field or (), "label_field": label_field, "encoding": encoding, "skip_bad": skip_bad}
    names, overrides = _models_and_overrides(models)
    _print(jaxbert.compare(names, task, train, dev, out, overrides, seeds=seeds, **columns), as_json, show.comparison)


@app.command()
@on_many_hosts
def glue(
    models: Models,
    tasks_dir: Annotated[str, _option("DIR", "The folder of GLUE's tasks: CoLA, SST-2 and so on.")],
    out: Annotated[str, _option("DIR", "The folder to write the runs in.")],
    seeds: Seeds = 1,
    skip_bad: SkipBad = False,
    untrained: Annotated[bool, typer.Option("--untrained", help="Add a row for each network untrained.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fine-tune on each GLUE task and print one table. The same command again resumes."""
    names, overrides = _models_and_overrides(models)
    result = jaxbert.glue(names, tasks_dir, out, overrides, seeds=seeds, skip_bad=skip_bad, untrained=untrained)
    _print(result, as_json, show.glue)


@app.command()
@on_many_hosts
def predict(
    model: Model,
    file: Annotated[str, _argument("FILE", "Examples, in the task's format; labels are not needed.")],
    overrides: Overrides = None,
    text_field: TextFields = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    out: Annotated[str | None, _option("FILE.csv", "Write a table with the file's own columns instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a fine-tuned model's answer for each example, as a line of JSON."""
    result = jaxbert.predict(
        model, file, overrides or (), text_field=text_field or (), encoding=encoding, skip_bad=skip_bad, out=out
    )
    _print(
        result, as_json, (lambda rows: console.say(f"Wrote {len(rows):,} rows to {out}.")) if out else show.json_lines
    )


@app.command()
@on_many_hosts
def embed(
    model: Model,
    file: Annotated[str, _argument("FILE", "One text on each line, or a table. It may have any size.")],
    out: Annotated[str, _option("FILE.npy", "The array to write, with a row for each text.")],
    overrides: Overrides = None,
    text_field: Annotated[str | None, _option("NAME", "The column of the text.")] = None,
    prompt: Annotated[str | None, _option("TEXT", "Text to put before each text, such as 'query: '.")] = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Write a vector for each text of a file. The same command again resumes."""
    options = {"text_field": text_field, "prompt": prompt, "encoding": encoding, "skip_bad": skip_bad}
    _print(jaxbert.embed(model, file, out, overrides or (), **options), as_json, show.fields)


@app.command()
def fill_mask(
    model: Model,
    text: Annotated[str, _argument("TEXT", "Text with [MASK] in it.")],
    overrides: Overrides = None,
    top_k: Annotated[int, _option("N", "How many tokens to show for each mask.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Show the likeliest tokens for each [MASK]."""
    set_up_jax()
    _print(jaxbert.fill_mask(model, text, overrides or (), top_k=top_k), as_json, show.predictions)


@app.command()
def export(
    model: Model,
    overrides: Overrides = None,
    out: Annotated[str | None, _option("DIR", "A new folder.")] = None,
    push: Annotated[str | None, _option("OWNER/NAME", "Upload it to a new repository on the hub.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Make that repository public.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Also check it in transformers, on the run's own examples.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a Hugging Face folder, and check it against the model."""
    _print(jaxbert.export(model, out, overrides or (), verify=verify, push=push, public=public), as_json, show.fields)


@app.command()
def inspect(
    config: Config,
    data: Data,
    overrides: Overrides = None,
    rows: Annotated[int, _option("N", "How many rows to show.")] = 4,
    step: Annotated[int, _option("N", "The training step whose rows are shown.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Show rows as the model will see them."""
    _print(jaxbert.inspect(config, data, overrides or (), rows=rows, step=step), as_json, show.rows)


@app.command()
def plan(
    config: Config,
    hardware: Annotated[str, _option("NAME", "Such as h100-8, v5e-256 or 2xv6e-256; or `here`, to time this machine.")],
    overrides: Overrides = None,
    data: Annotated[list[str] | None, _DATA] = None,
    hours: Annotated[float | None, _option("N", "Give the number of steps that fit in this time.")] = None,
    tokens: Annotated[str | None, _option("N", "Give the number of steps for so many tokens, such as 10B.")] = None,
    utilisation: Annotated[
        float | None, _option("SHARE", "The share of the peak rate to assume. Default: 0.4, if the step allows it.")
    ] = None,
    init: Annotated[str | None, _option("MODEL", "The model to continue or to fine-tune.")] = None,
    teacher: Annotated[str | None, _option("MODEL", "For a student. Default: the shape of BERT-base.")] = None,
    task: Annotated[str | None, _task_option("Plan a run on a task. CONFIG may then be `finetune`.")] = None,
    train: Annotated[str | None, _option("FILE", "The task's examples to learn from.")] = None,
    dev: Annotated[str | None, _option("FILE", "The task's examples to score.")] = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    skip_bad: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Find settings that fit some hardware, and the cost of the run there."""
    if hardware.lower() == "here":
        set_up_jax()
    columns = {"text_field": text_field or (), "label_field": label_field, "encoding": encoding, "skip_bad": skip_bad}
    sources = {"data": data or None, "init": init, "teacher": teacher, "task": task, "train": train, "dev": dev}
    limits = {"hours": hours, "tokens": tokens, "utilisation": utilisation}
    _print(jaxbert.plan(config, hardware, overrides or (), **sources, **columns, **limits), as_json, show.plan)


@app.command()
def report(
    runs: Annotated[list[str], _argument("RUN...", "Run folders, finished or not.")],
    out: Annotated[str, _option("FILE.html", "The page to write.")],
    as_json: AsJson = False,
) -> None:
    """Write one page with the curves, warnings and sample predictions of some runs."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # a run in progress holds the accelerators
    _print(jaxbert.report(runs, out), as_json, lambda result: console.say(f"Wrote {result['out']}."))


@app.command()
def configs(
    config: Annotated[str | None, _argument("[CONFIG]", "A name or a YAML file.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """List the recipes, or print one with every key resolved."""
    _print(jaxbert.configs(config, overrides or ()), as_json, show.config if config else show.fields)


def _models_and_overrides(words: list[str]) -> tuple[list[str], list[str]]:
    """Splits the arguments of a command that takes several models. A folder's name may have = in it."""
    overrides = [word for word in words if "=" in word and not Path(word.rpartition("@")[0] or word).exists()]
    return [word for word in words if word not in overrides], overrides


def _refuse_expanded_heldout(sources: list[str]) -> None:
    """Refuses `--heldout dev/*.txt`, which the shell turns into one held-out file and many files to train on."""
    for flag, held, following in zip(sys.argv, sys.argv[1:], sys.argv[2:], strict=False):
        if flag == "--heldout" and following in sources[1:] and Path(following).parent == Path(held).parent:
            raise UserError(
                f"--heldout takes one SOURCE, so {following} would be trained on. To hold it out, put the pattern in "
                "quotes or name the folder. To train on it, name it before the options."
            )


def _print(result: Any, as_json: bool, for_people: Callable[[Any], None]) -> None:
    _while_working.close()  # a reader may take any time over the result
    if console.is_quiet():
        return
    if as_json:
        print(json.dumps(result))
    else:
        for_people(result)


def take_plugins(arguments: list[str]) -> list[str]:
    """Returns the arguments without `--plugin MODULE`, which may stand before or after any command."""
    parser = argparse.ArgumentParser(prog="jaxbert", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    options, others = parser.parse_known_args(arguments)
    if options.plugin:
        os.environ[PLUGINS_VARIABLE] = ",".join(filter(None, [os.environ.get(PLUGINS_VARIABLE), *options.plugin]))
    return others


def main() -> None:
    """Runs the command line. A failure that needs no traceback ends with a message and its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the corpus's characters
    # Importing JAX makes a million objects that live to the end. At its usual pace, and again at exit, the garbage
    # collector would spend a second on looking through them.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        with _while_working:
            _while_working.enter_context(console.signs_of_life())
            app(take_plugins(sys.argv[1:]), prog_name="jaxbert")
    except (UserError, OSError) as error:
        console.say(f"Error: {describe(error)}", on_every_host=True)
        sys.exit(exit_code(error))
