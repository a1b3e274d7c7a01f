"""Prints each command's result on standard output, for people to read."""

import codecs
import json
import shlex
import statistics
import sys
from typing import Any

import yaml
from rich.console import Console
from rich.text import Text

_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_COSTS = ("parameters", "tokens_per_second")
_SEGMENT_STYLES = ("", "cyan", "magenta")


def fields(values: dict[str, Any]) -> None:
    """Prints a line for each value that is not empty."""
    width = max(map(len, values))
    for name, value in values.items():
        if value not in (None, [], {}):
            _console.print(_printable(f"{name:<{width}}  {_formatted(value)}"))


def _formatted(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_formatted(item)}" for name, item in value.items())
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def config(sections: dict[str, Any]) -> None:
    """Prints a config as YAML that can be used as a recipe."""
    print(yaml.safe_dump(sections, sort_keys=False), end="")


def scores(values: dict[str, Any]) -> None:
    """Prints an evaluation, and compares its masked loss with the baseline."""
    fields({name: value for name, value in values.items() if name not in ("paradigms", "classes", "confusion")})
    if classes := values.get("classes"):
        _console.print()
        names = ("precision", "recall", "f1")
        rows = [
            [label, *(f"{found[name]:.3f}" for name in names), f"{found['examples']:,}"]
            for label, found in classes.items()
        ]
        _table(["class", *names, "examples"], rows)
    if paradigms := values.get("paradigms"):
        _console.print()
        _table(["paradigm", "accuracy"], [[name, f"{accuracy:.3f}"] for name, accuracy in paradigms.items()])
    if values.get("masked_loss") is not None:
        gain = values["unigram_loss"] - values["masked_loss"]
        side = "under" if gain > 0 else "over"
        _console.print(f"masked_loss is {abs(gain):.2f} nats {side} the word-frequency baseline.", style="bold")


def seeds(result: dict[str, Any]) -> None:
    """Prints a fine-tuning as a table, with a row for each seed."""
    names = list(result["spread"])
    rows = [
        [
            str(run["seed"]),
            *(f"{run[name]:.4f}" for name in names),
            f"{run['step']:,}",
            f"{run['model']}  FAILED" if run["failed"] else run["model"],
        ]
        for run in result["runs"]
    ]
    if len(rows) > 1:
        rows += [
            [title, *(f"{values[name]:.4f}" for name in names), "", ""]
            for title, values in (("median", result), ("spread", result["spread"]))
        ]
    fields({name: result[name] for name in ("lost_share", "tokens_per_word", "leaked_examples")})
    _console.print(f"{result['task']}: the best checkpoint on {result['examples']:,} dev examples")
    _table(["seed", *names, "step", "model"], rows)


def comparison(models: list[dict[str, Any]]) -> None:
    """Prints a row for each model, with its score and its gain over the same network untrained."""

    def with_interval(value: float | None, ends: list[float] | None, sign: str = "") -> str:
        doubt = f" ± {(ends[1] - ends[0]) / 2:.3f}" if ends else ""
        return "" if value is None else f"{value:{sign}.3f}{doubt}"

    def verdict(ends: list[float] | None) -> str:
        return "" if not ends else "yes" if ends[0] > 0 else "no, it is worse" if ends[1] < 0 else "not shown"

    def seeds_of(model: dict[str, Any]) -> str:
        runs = model["details"].get("runs", [])
        means = (statistics.mean(run[name] for name in model["metrics"]) for run in runs)
        return " ".join(f"{mean:.3f}{'!' if run['failed'] else ''}" for mean, run in zip(means, runs, strict=True))

    rows = [
        [
            model["model"],
            with_interval(model["score"], model["interval"]),
            with_interval(model["gain"], model["gain_interval"], sign="+"),
            verdict(model["gain_interval"]),
            seeds_of(model),
        ]
        for model in models
    ]
    _table(["model", " and ".join(models[0]["metrics"]), "gain", "helped", "seeds" if rows[0][-1] else ""], rows)
    note = "± is a 95% interval, over the dev examples and any seeds. The gain is over the model's best untrained row."
    _console.print(note + (" ! marks a seed that failed." if any("!" in row[-1] for row in rows) else ""), style="dim")


def glue(models: list[dict[str, Any]]) -> None:
    """Prints a table with a row for each model and a column for each GLUE task."""

    def cell(model: dict[str, Any], task: str) -> str:
        result = model["tasks"][task]
        scores = "/".join(f"{100 * score:.1f}" for score in result["by_dev_file"].values())
        return f"{scores}!" if any(run["failed"] for run in result["runs"]) else scores

    tasks = list(models[0]["tasks"])
    rows = [[model["model"], *(cell(model, task) for task in tasks), f"{100 * model['mean']:.1f}"] for model in models]
    _table(["model", *tasks, "mean"], rows)
    _console.print(
        "Dev sets, in percent: the mean of each task's official metrics. ! marks a seed that failed.", style="dim"
    )


def pair(result: dict[str, Any]) -> None:
    """Prints the scores and costs of a teacher and its student side by side."""
    teacher, student = result["teacher"], result["student"]

    def cell(model: dict[str, Any], name: str) -> str:
        return "" if name not in model else f"{model[name]:,.0f}" if name in _COSTS else f"{model[name]:.4f}"

    rows = [
        [
            name,
            cell(teacher, name),
            cell(student, name),
            f"{student[name] / teacher[name]:.2f}x" if name in _COSTS else "",
        ]
        for name in teacher | student
    ]
    _table(["", "teacher", "student", ""], rows)
    if "model" in result:
        _console.print(f"The student is {result['model']}.")


def plan(result: dict[str, Any]) -> None:
    """Prints a plan, with a row for each length of row and then the notes on how it was made."""
    seconds, speed = result["seconds"], result.get("tokens_per_second")
    time = f"{seconds / 3600:,.1f} hours" if seconds > 3600 else f"{seconds / 60:.1f} minutes"
    fields(
        {
            "hardware": f"{result['chips']:,} x {result['chip']}",
            "parameters": result["parameters"],
            "memory a chip": f"{result['memory_gib']:.2f} of {result['limit_gib']:.2f} GiB, by {result['method']}",
            "fits": "yes" if result["fits"] else "no",
            "work": f"{result['steps']:,} steps, {result['tokens']:,} tokens with padding, {result['flops']:.3g} FLOPs",
            "speed": speed and f"{speed:,.0f} tokens/s",
            "time": f"{time} at {result['utilisation']:.0%} of peak, which is {'measured' if speed else 'assumed'}",
            "chip-hours": f"{seconds * result['chips'] / 3600:,.1f}",
            "epochs": result["epochs"],
            "overrides": (shlex.join(result["overrides"]) or "none needed") if result["fits"] else None,
        }
    )
    rows = [
        [
            *(f"{phase[name]:,}" for name in ("seq_len", "batch_size", "steps", "accumulation")),
            f"{phase['memory_gib']:.1f}",
            *("" if phase[name] is None else f"{phase[name]:.0%}" for name in ("utilisation", "ceiling")),
        ]
        for phase in result["phases"]
    ]
    _console.print()
    _table(["length", "rows", "steps", "accumulation", "GiB", "utilisation", "" if speed else "ceiling"], rows)
    for note in result["notes"]:
        _console.print(note, style="dim")


def json_lines(values: list[dict[str, Any]]) -> None:
    """Prints a line of JSON for each value. Characters are escaped only if the terminal cannot show them."""
    for value in values:
        line = json.dumps(value, ensure_ascii=False)
        print(
            line
            if line.isprintable() and codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
            else json.dumps(value)
        )


def predictions(masks: list[list[dict[str, Any]]]) -> None:
    """Prints the likeliest tokens for each mask."""
    for number, candidates in enumerate(masks, 1):
        _console.print(f"mask {number}: {_candidates(candidates)}")


def demo(result: dict[str, Any]) -> None:
    """Prints the demo's scores and its filled masks."""
    _console.print("\nHeld-out text, from the restored checkpoint:")
    scores({name: value for name, value in result.items() if name != "examples"})
    for example in result["examples"]:
        _console.print(f"\n{example['text']}\n    {_candidates(example['predictions'])}")


def rows(inspected: list[list[dict[str, Any]]]) -> None:
    """Prints each example of some training rows, with its targets marked."""
    _console.print("⟦what the model sees→what it must predict⟧; · joins the pieces of a word.", style="dim")
    for row_number, examples in enumerate(inspected, 1):
        for number, example in enumerate(examples, 1):
            label = "" if example["pair_label"] is None else f", pair label {example['pair_label']}"
            label += ", reversed" if example.get("reversed") else ""
            _console.print(
                f"\nrow {row_number}, example {number}: {len(example['tokens'])} tokens{label}", style="bold"
            )
            _console.print(Text().join(map(_token, example["tokens"]))[1:])


def _table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        _console.print(_printable(line.rstrip()), style="bold" if row is header else None)


def _token(token: dict[str, Any]) -> Text:
    text = Text(" " if token["starts_word"] else "·")
    if token["target"] is None:
        return text.append(_printable(token["token"]), _SEGMENT_STYLES[token["segment"]])
    seen = f"#{token['order']}" if "order" in token else token["token"]
    style = "green" if seen == token["target"] else "yellow"
    return text.append(_printable(f"⟦{seen}→{token['target']}⟧"), style)


def _candidates(candidates: list[dict[str, Any]]) -> str:
    return "   ".join(f"{_printable(candidate['token'])} {candidate['score']:.1%}" for candidate in candidates)


def _printable(text: str) -> str:
    """Escapes control characters, so that a corpus cannot send escape codes to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
