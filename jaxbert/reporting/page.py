"""Writes the report's HTML from run folders."""

import contextlib
import datetime
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from jaxbert.config.sections import flat
from jaxbert.errors import UserError
from jaxbert.layers.network import SpeedConfig
from jaxbert.model import Model
from jaxbert.reporting import charts
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import open_weights
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.metrics_log import WARNINGS, read_metrics


def render(folders: Sequence[RunFolder]) -> tuple[str, int]:
    """Returns the page for these runs, and the number of warnings on it."""
    logs = [read_metrics(folder.path) for folder in folders]
    configs = [flat(folder.config()) | _sources(folder.manifest()) for folder in folders]
    settings = {key: [config.get(key, "") for config in configs] for config in configs for key in config}
    shown = [_overview(*parts) for parts in zip(folders, logs, charts.COLOURS, strict=False)]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        runs=shown,
        axes=charts.AXES,
        charts={
            name: {axis: charts.chart(logs, name, axis) for axis in charts.AXES} for name in charts.metric_names(logs)
        },
        settings=settings,
        differences={key: values for key, values in settings.items() if values.count(values[0]) < len(values)},
        written=datetime.datetime.now(datetime.UTC),
    )
    return page, sum(len(run["warnings"]) for run in shown)


def _sources(manifest: dict[str, Any]) -> dict[str, str]:
    records = {role: manifest[role] for role in ("data", "init", "teacher") if manifest.get(role)}
    return {role: f"{it.get('name') or it['path']} ({it['fingerprint'][:8]})" for role, it in records.items()}


def _overview(run: RunFolder, log: charts.Log, colour: str) -> dict[str, Any]:
    manifest, last = run.manifest(), {line["split"]: line for line in log}
    train, scores = last.get("train", {}), last.get("probes", {}) | last.get("heldout", {})
    return {
        "name": str(run.path),
        "colour": colour,
        "recipe": manifest["recipe"],
        "branch": manifest.get("branch"),
        "step": train.get("step", 0),
        "steps": None if "task" in manifest["config"] else manifest["config"]["train"]["steps"],
        "tokens": train.get("tokens", 0),
        "time": datetime.timedelta(seconds=round(train.get("seconds", 0))),
        "heldout": {name: value for name, value in scores.items() if isinstance(value, float)},
        "warnings": read_metrics(run.path, WARNINGS),
        **_predictions(run),
        **_classes(run),
    }


def _classes(run: RunFolder) -> dict[str, Any]:
    """Returns the scores for each class, and their confusion, that the best checkpoint has kept."""
    with contextlib.suppress(UserError, OSError):  # a run in progress may delete it at any moment
        if run.has_checkpoint() and (best := (checkpoints := Checkpoints(run.checkpoints)).best_step()) is not None:
            return checkpoints.read_progress(best).get("details", {}) | {"best": best}
    return {}


def _predictions(run: RunFolder) -> dict[str, Any]:
    """Returns the latest checkpoint's answers for the run's samples, or why there are none."""
    samples, rows = run.manifest()["data"].get("samples", []), []
    try:
        weights = open_weights(run.path)
        model = Model(weights, SpeedConfig(dtype="float32", layers="scan"))
        for sample in samples:
            given, answer = sample["input"], sample["answer"]
            if isinstance(given, str):
                guesses = model.fill_mask(given, 3)[0]
                found = "   ".join(f"“{guess['token']}” {guess['score']:.0%}" for guess in guesses)
            elif weights.embedder:
                anchor, *others = model.embed([text for text in given if text])
                given, found = " | ".join(given), "cosines: " + _plain([float(anchor @ other) for other in others])
            else:
                given, found = " | ".join(given), _plain(model.predict([given])[0])
            rows.append((given, _plain(answer), found))
    except (UserError, OSError) as error:
        return {"samples": rows, "no_samples": str(error)}
    return {"samples": rows, "no_samples": "" if rows else "The run has no held-out text that is short enough to show."}


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return "   ".join(f"{name}: {_plain(item)}" for name, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_plain, value))
    return value if isinstance(value, str) else f"{value:.3g}" if isinstance(value, float) else json.dumps(value)
