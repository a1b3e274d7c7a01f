"""Compiles recipes for a TPU slice, on a CPU, and looks for gathers that would grow with the batch.

python -m benchmarks.pods v5e-256 [RECIPE[,KEY=VALUE]...]...
"""

import math
import os
import re
import sys
import time

import jax

from jaxbert import libtpu
from jaxbert.training.chips import Hardware
from jaxbert.training.step import TrainStep
from jaxbert.workflows.imagined_run import ImaginedRun
from jaxbert.workflows.plan import fit

LARGEST = "bert/large roberta/large albert/xxlarge xlnet/large electra/large tinybert/6-layer distilbert/base"
_COLLECTIVE = re.compile(r" = (.*?) (all-gather|all-to-all|all-reduce)(?:-start)?\(")


def gathers_of_the_batch(step: TrainStep, run: ImaginedRun) -> list[str]:
    """Collectives that give a chip something for every token of a micro-batch, and that is not a parameter.

    Gathered rows, hidden states or logits would all be that. So would the logits of a chip's own rows over the
    whole vocabulary, where `mesh.tensor` splits it.
    """
    tokens = jax.tree.leaves(run.batch)[0]
    rows, vocab_size = tokens.shape[0] // step.accumulation, run.settings.model.vocab_size
    parameters = jax.tree.leaves((step.abstract_state.params, step.abstract_state.frozen))
    pieces = [shape for leaf in parameters for shape in (leaf.shape, leaf.sharding.shard_shape(leaf.shape))]
    sizes = {math.prod(shape[start:]) for shape in pieces for start in (0, 1)}
    found = []
    for results, kind in _COLLECTIVE.findall(step.compile(run.batch).as_text()):
        for listed in re.findall(r"\w\[([\d,]+)\]", results):
            shape = tuple(map(int, listed.split(",")))
            spans_rows = math.prod(shape) >= rows * tokens.shape[1] and any(size % rows == 0 for size in shape)
            if (spans_rows or vocab_size in shape) and math.prod(shape) not in sizes:
                found.append(f"{kind} {list(shape)}")
    return found


def main(hardware: str, *recipes: str) -> None:
    os.environ.update(libtpu.WITHOUT_A_TPU | {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"})
    jax.config.update("jax_platforms", "cpu")
    print(
        "| Recipe | Parameters | Fits | GiB a chip | Overrides | Hours at 40% | Gathers of the batch | Seconds |"
    )
    for recipe in recipes or LARGEST.split():
        (name, *overrides), began = recipe.split(","), time.perf_counter()
        run = ImaginedRun(name, overrides)
        plan, step = fit(run, Hardware.parse(hardware), overrides, utilisation=0.4)
        gathers = gathers_of_the_batch(step, run) if step and plan["fits"] else ["not compiled"]
        print(
            f"| `{name}` | {plan['parameters']:,} | {plan['fits']} | {plan['memory_gib']:.1f} | "
            f"`{' '.join(plan['overrides'])}` | {plan['seconds'] / 3600:.1f} | {', '.join(gathers) or 'none'} | "
            f"{time.perf_counter() - began:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
