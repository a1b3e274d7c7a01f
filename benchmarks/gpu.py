"""On one GPU and with no network: times the recipes as shipped, checks the kernels, and races compiled `transformers`.

The parts of each group compile at once, which wants several cores, and are then timed in turn. Each prints JSON.
"""

import argparse
import functools
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.training import time_jaxbert, time_peer
from benchmarks.turns import Measurement, in_turns
from benchmarks.workload import Workload, store_of_long_documents

Wait = Callable[[], None]

# As they are shipped, but for the length of the rows where a recipe has two.
RECIPES = [
    ["bert/base", "train.seq_len=128"],
    ["roberta/large"],
    ["modernbert/base", "train.seq_len=1024"],
]
WORKLOADS = [
    Workload("bert", *shape, warmup=10, steps=30, attention_dropout=dropout, dtype="bfloat16", device="cuda", loaders=8)
    for dropout, shape in ((0.1, (12, 768, 256, 128)), (0, (24, 1024, 32, 512)), (0.1, (24, 1024, 32, 512)))
]
_NO_SEARCH = [
    "speed.compiler_flags=true",
    "speed.remat=none",
    "speed.attention=auto",
    "speed.dtype=auto",
    "speed.layers=auto",
]
REHEARSAL = [WORKLOADS[0]._replace(layers=1, hidden=64, rows=2, warmup=2, steps=2, device="cpu", loaders=1)]


def time_recipe(words: list[str], wait: Wait) -> dict[str, Any]:
    import jaxbert
    from jaxbert.planning import timing

    time_steps = timing._seconds_a_step

    def in_turn(step: Any, batch: Any, accumulation: int, shape: Any) -> float:
        step.compile(batch, accumulation)
        wait()
        return time_steps(step, batch, accumulation, shape)

    with mock.patch.object(timing, "_seconds_a_step", in_turn):
        plan = jaxbert.plan(words[0], "here", [*_NO_SEARCH, *words[1:]])
    return {name: plan[name] for name in ("chip", "tokens_per_second", "utilisation", "memory_gib", "phases", "notes")}


def check_kernels(is_rehearsal: bool, wait: Wait) -> dict[str, Any]:
    import jax

    from jaxbert.layers.attention import fused, kernel_check

    # A CPU can only interpret the TPU's kernel.
    kernel = functools.partial(fused.splash, interpret=True) if is_rehearsal else fused.cudnn
    errors = {
        f"{length}, {'padded' if one_example_per_row else 'packed'}": kernel_check.relative_error(
            kernel, kernel_check.Shape(length, 2, 64, one_example_per_row)
        )
        for length in ((128,) if is_rehearsal else (128, 512))
        for one_example_per_row in (True, False)
    }
    with_dropout = kernel_check.Shape(128 if is_rehearsal else 512, 2, 64, dropout=0.1)
    try:
        kernel = kernel_check.kernel_with_dropout(with_dropout, interpret=is_rehearsal)
        errors["with dropout"] = kernel_check.relative_error(kernel, with_dropout)
    except ImportError:
        print("This JAX cannot compile the kernel with dropout for a GPU.", file=sys.stderr)
    passed = all(error < kernel_check.TOLERANCE for error in errors.values())
    return {"device": jax.devices()[0].device_kind, "kernel_errors": errors, "passed": passed}


def ours(data: Path, work: Workload, wait: Wait) -> dict[str, Any]:
    return dict(zip(("tokens_per_second", "share_of_peak"), time_jaxbert(data, work, wait), strict=True))


def theirs(data: Path, work: Workload, wait: Wait) -> dict[str, Any]:
    return {"tokens_per_second": time_peer("compiled_bert", data, work, wait)}


def of_recipes(data: Path, is_rehearsal: bool) -> dict[str, Measurement]:
    found: dict[str, Measurement] = {"attention kernels": functools.partial(check_kernels, is_rehearsal)}
    for words in [["bert/smoke"]] if is_rehearsal else RECIPES:
        found[" ".join(words)] = functools.partial(time_recipe, words)
    return found


def of_jaxbert(data: Path, is_rehearsal: bool) -> dict[str, Measurement]:
    return {
        f"jaxbert: {work}": functools.partial(ours, data, work) for work in (REHEARSAL if is_rehearsal else WORKLOADS)
    }


def of_transformers(data: Path, is_rehearsal: bool) -> dict[str, Measurement]:
    return {
        f"transformers with SDPA and torch.compile: {work}": functools.partial(theirs, data, work)
        for work in (REHEARSAL if is_rehearsal else WORKLOADS)
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="a tiny shape, for a CPU")
    parser.add_argument("--seconds", type=int, default=420, help="the time limit for each of the three groups")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the parts whose names have this in them")
    options = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        environment = {
            "JAX_PLATFORMS": "cpu" if options.rehearse else "cuda",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "JAXBERT_CACHE": f"{scratch}/cache",
            "HF_HUB_OFFLINE": "1",
        }
        data = store_of_long_documents(Path(scratch, "data"))
        # Both compilers hold some of the GPU's memory while they tune kernels, so not everything fits at once.
        for group in (of_recipes, of_jaxbert, of_transformers):
            chosen = {name: part for name, part in group(data, options.rehearse).items() if options.only in name}
            for name, result in in_turns(chosen, environment, options.seconds):
                print(json.dumps({"name": name} | result), flush=True)
                passed &= result.get("passed", True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
