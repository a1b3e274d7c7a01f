"""Pretrains the small recipes, scores each on BLiMP, Zorro and STS-B, and draws quality against cost. It resumes.

Each result goes into docs/quality.json as it ends, beside any that are there, and docs/quality.png is drawn anew.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import jaxbert
from jaxbert.cli.cluster import set_up_jax
from jaxbert.jobs.resolve import resolve
from jaxbert.reporting.charts import COLOURS

RESULTS = Path(__file__).parents[1] / "docs" / "quality.json"
_PAPER = {
    "model.num_layers": 4,
    "model.hidden_size": 256,
    "model.num_heads": 4,
    "model.mlp_size": 1024,
    "model.max_positions": 128,
    "train.batch_size": 32,
    "train.seq_len": 128,
    "train.steps": 3400,
    "optimizer.learning_rate": 1e-3,
}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "roberta/race": ("roberta/race", {}),
    "roberta/hour": ("roberta/hour", {}),
    "roberta/hour, seed 1": ("roberta/hour", {"train.seed": 1}),
    "the paper's recipe": ("roberta/base", _PAPER),
    "untrained": ("roberta/hour", {"train.steps": 1, "optimizer.learning_rate": 1e-30}),
}
# Huebner et al. (2021), on their Wikipedia-1, by pseudo-log-likelihood. The cost is four times the race's limit.
_BABYBERTA_FLOPS, _BABYBERTA, _ROBERTA_BASE = 7.2e15, 63.5, 67.1


def measured(name: str, options: argparse.Namespace) -> dict[str, Any]:
    (recipe, overrides), speed = RUNS[name], {"speed.dtype": options.dtype}
    run = options.out / re.sub(r"\W+", "-", name)
    jaxbert.pretrain(recipe, options.data, run, overrides | speed)
    found = {"flops": flops(name, options.data)}
    for pairs in ("zorro", "blimp"):
        file = getattr(options, pairs)
        kept = run / f"{pairs}-{file.name}.json"  # scoring takes a CPU many minutes, so a resumed call skips it
        if not kept.exists():
            kept.write_text(json.dumps(jaxbert.evaluate(run, task="minimal-pairs", dev=file, overrides=speed)))
        found[pairs] = round(100 * json.loads(kept.read_text())["accuracy"], 1)
    tuned = jaxbert.finetune(run, "stsb", options.stsb / "train.tsv", options.stsb / "dev.tsv", f"{run}-stsb", speed)
    return found | {"stsb": round(tuned["pearson"], 3)}


def flops(name: str, data: str) -> float:
    """Returns the run's cost as `plan` counts it, with padding."""
    job = resolve(*RUNS[name], data=data)
    train, objective = job.config.train, job.stages[0].objective(job.config.speed)
    return float(f"{train.steps * train.batch_size * train.seq_len * objective.flops_per_token(train.seq_len):.4g}")


def record(name: str, result: dict[str, Any]) -> None:
    """Puts one result into the file as it is now, since another process may have added to it meanwhile."""
    results = json.loads(RESULTS.read_text()) | {name: result}
    lines = (f"  {json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def draw(results: dict[str, Any]) -> None:
    figure = Figure((7, 3.8), layout="tight")
    plot = figure.add_subplot(xscale="log", xlabel="FLOPs of pretraining", ylabel="BLiMP accuracy (%)")
    plot.set_xlim(1.5e14, 2.5e16)
    lines = {"RoBERTa-base on such a corpus, published": _ROBERTA_BASE, "untrained": results["untrained"]["blimp"]}
    for name, accuracy in lines.items():
        plot.axhline(accuracy, color="grey", linestyle="--", linewidth=1)
        plot.annotate(name, (2.4e16, accuracy), (0, 3), textcoords="offset points", ha="right", color="dimgrey")
    points = {name: (found["flops"], found["blimp"]) for name, found in results.items() if name not in lines}
    for name, point in (points | {"BabyBERTa, published": (_BABYBERTA_FLOPS, _BABYBERTA)}).items():
        plot.plot(*point, "o", color=COLOURS[0] if name.startswith("roberta/") else COLOURS[1])
        plot.annotate(name, point, (7, -4), textcoords="offset points")
    plot.margins(y=0.1)
    plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(RESULTS.with_suffix(".png"), dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--data", help="the store that docs/quality.md prepares")
    parser.add_argument("--blimp", type=Path, help="a table of BLiMP's pairs")
    parser.add_argument("--zorro", type=Path, help="a table of Zorro's pairs")
    parser.add_argument("--stsb", type=Path, help="a folder with train.tsv and dev.tsv")
    parser.add_argument("--out", type=Path, help="for the run folders")
    parser.add_argument("--only", nargs="*", choices=RUNS, default=list(RUNS), help="with none, it only draws")
    parser.add_argument("--dtype", default="auto")
    options = parser.parse_args()
    if options.only and (missing := [name for name, value in vars(options).items() if value is None]):
        parser.error(f"Give --{missing[0]}.")
    set_up_jax()
    for name in options.only:
        record(name, measured(name, options))
    draw(json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
