"""Kills a run with SIGKILL again and again, and compares its last weights with an unbroken run's.

python -m benchmarks.soak [KILLS] [SEED]
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.generated import generated_store
from jaxbert.runs.weights import open_weights
from jaxbert.training.metrics_log import read_metrics

_STEPS_A_KILL = 12
_SETTINGS = "bert/smoke model.hidden_size=64 train.batch_size=4 train.log_every=1 checkpoint.every=4 checkpoint.keep=2"


def main(kills: int = 20, seed: int = 0) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        data = generated_store(Path(scratch) / "data", 200_000, vocab_size=2000).path
        broken, unbroken = Path(scratch) / "broken", Path(scratch) / "unbroken"

        def start(run: Path) -> subprocess.Popen[bytes]:
            arguments = [*_SETTINGS.split(), f"train.steps={_STEPS_A_KILL * kills}", "--data", data, "--out", run]
            with (Path(scratch) / "log").open("w") as log:
                return subprocess.Popen([sys.executable, "-m", "jaxbert", "pretrain", *arguments], stderr=log)

        def saves(finished: bool) -> set[str]:
            return {folder.name for folder in (broken / "checkpoints").glob("*") if folder.name.isdigit() == finished}

        def wait(process: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
            while not condition():
                if process.poll() is not None:
                    sys.exit(f"The run ended by itself:\n{(Path(scratch) / 'log').read_text()[-2000:]}")
                time.sleep(0.002)

        during_a_save = 0
        for kill in range(kills):
            before, began, process = saves(True), time.monotonic(), start(broken)
            # A fifth fall in the start-up or the restore. The rest wait for a save, and for a random part of the next.
            if kill % 5:
                wait(process, lambda before=before: saves(True) - before)
            time.sleep(rng.uniform(0, 0.5) if kill % 5 else rng.uniform(1, 8))
            process.kill()
            process.wait()
            during_a_save += bool(kill % 5 and saves(False))
            whole = sorted(map(int, saves(True)))
            print(
                f"kill {kill + 1} after {time.monotonic() - began:.1f} s: whole {whole}, {len(saves(False))} unfinished"
            )
        for run in (broken, unbroken):
            if start(run).wait():
                sys.exit((Path(scratch) / "log").read_text())

        weights = [open_weights(run).fingerprint for run in (broken, unbroken)]
        curves = [[(line["step"], line["loss"]) for line in read_metrics(run)] for run in (broken, unbroken)]
        print(f"{kills} kills, {during_a_save} of them during a save. The weights' hashes: {weights[0]}, {weights[1]}.")
        if weights[0] != weights[1] or curves[0] != curves[1]:
            sys.exit("The runs differ.")
        if not during_a_save:
            sys.exit("No kill fell in a save. Try more, or another seed.")
        print("The weights and every logged loss are equal.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
