"""Turns a run's metrics into curves, and curves into pictures."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

Log = list[dict[str, Any]]
AXES = {"tokens": "tokens", "seconds": "training time"}
# Okabe and Ito's, which the colour-blind can tell apart, and some more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#332288")
_FIRST = ("masked_loss", "loss")
_LAST = ("learning_rate", "grad_norm", "tokens_per_second", "utilisation")
_UNDRAWN = ("step", "split", "epoch", "unigram_loss", *AXES)
_MOST_MARKERS = 40


def metric_names(logs: Sequence[Log]) -> list[str]:
    """Returns the metrics to draw, with any probes and the losses first, and the throughput last."""
    found = dict.fromkeys(name for log in logs for line in log for name in line if name not in _UNDRAWN)
    own = [name for name in found if name not in _FIRST + _LAST]
    probes = [name for log in logs for line in log if line["split"] == "probes" for name in line]
    return [name for name in dict.fromkeys((*probes, *_FIRST, *own, *_LAST)) if name in found]


def curve(log: Log, split: str, name: str, axis: str) -> list[tuple[float, float]]:
    """Returns the points of one metric. A held-out line takes its place on the axis from the `train` line before it."""
    reached, points = 0, []
    for line in log:
        reached = line.get(axis, reached)
        if line["split"] == split and name in line:
            points.append((reached, line[name]))
    return points


def chart(logs: Sequence[Log], name: str, axis: str) -> str:
    """Returns one metric's chart as a data URL. It holds none of the user's text, since the page has the legend."""
    figure = Figure((4.6, 2.9))
    figure.subplots_adjust(0.15, 0.17, 0.96, 0.96)
    plot, longest = figure.add_subplot(), max(line.get(axis, 0) for log in logs for line in log)
    unit, size = next(pair for pair in _UNITS[axis] if longest >= 3 * pair[1] or pair[1] == 1)
    for log, colour in zip(logs, COLOURS, strict=False):
        train, heldout, probes = (curve(log, split, name, axis) for split in ("train", "heldout", "probes"))
        heldout += probes
        baseline = curve(log, "heldout" if heldout else "train", "unigram_loss", axis) if name == "masked_loss" else []
        styles: list[tuple[Any, dict[str, Any]]] = [
            (train, {"linewidth": 1.2, "alpha": 0.35 if heldout else 1, "marker": "." if len(train) == 1 else ""}),
            (heldout, {"linewidth": 1.8, "marker": "o" if len(heldout) < _MOST_MARKERS else "", "markersize": 4}),
            (baseline, {"linewidth": 1, "linestyle": "--"}),
        ]
        for points, style in styles:
            plot.plot([x / size for x, _ in points], [y for _, y in points], color=colour, **style)
    plot.set_xlabel(unit)
    plot.set_xlim(0, longest / size * 1.02 or 1)
    plot.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.6g}"))
    if name in _LAST:
        plot.set_ylim(bottom=0)
    plot.grid(color="#e6e6e6")
    plot.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


_UNITS = {
    "tokens": (("billion tokens", 10**9), ("million tokens", 10**6), ("thousand tokens", 1000), ("tokens", 1)),
    "seconds": (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)),
}
