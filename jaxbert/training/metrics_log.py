"""metrics.jsonl and TensorBoard events."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxbert.errors import UserError
from jaxbert.folders import write_whole

METRICS = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Every whole line: a killed run may have left part of one."""
    path = folder / METRICS
    try:
        return [json.loads(line) for line in path.read_text().split("\n")[:-1] if line] if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} has a damaged line ({error}). Remove that line.") from None


class MetricsLog:
    """Starts by forgetting the steps after `start`, which are about to be trained again."""

    def __init__(self, folder: Path, start: int) -> None:
        from tensorboardX import SummaryWriter  # slow to import, and only training needs it

        kept = [line for line in read_metrics(folder) if start and line["step"] <= start]
        write_whole(folder / METRICS, "".join(json.dumps(line) + "\n" for line in kept))
        self._file = (folder / METRICS).open("a", buffering=1)
        self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1 if start else 0, flush_secs=30)

    def write(self, step: int, split: str, values: Mapping[str, float]) -> None:
        self._file.write(json.dumps({"step": step, "split": split, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(f"{split}/{name}", value, step)

    def close(self) -> None:
        self._file.close()
        self._events.close()
