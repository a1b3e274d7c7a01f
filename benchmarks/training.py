"""Measures the real tokens a second of training, input pipeline included, for jaxbert and for `transformers`.

Each side has a process of its own, and they take turns.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import loky

import jaxbert
from benchmarks.workload import (
    GENERATOR_FRACTION,
    XLNET_MEMORY,
    XLNET_TARGET_SHARE,
    Workload,
    store_of_long_documents,
)

# Each with its peers in peers.py.
COMPARISONS = {
    "small": (Workload("bert", 4, 256, 32, 128, 1, 4), ["tuned_bert", "tuned_bert, keeping memory", "stock_bert"]),
    "base": (Workload("bert", 12, 768, 8, 128, 1, 2), ["stock_bert"]),
    **{name: (Workload(name, 4, 256, 16, 128, 1, 3), [name]) for name in ("albert", "electra", "xlnet")},
}
_LIKE_THE_PEER: dict[str, dict[str, Any]] = {
    "bert": {"objective.name": "masked_lm", "rows.layout": "doc_words", "masking.mode": "dynamic"},
    "albert": {"optimizer.name": "adam"},
    "electra": {"model.generator_fraction": GENERATOR_FRACTION, "rows.layout": "doc_words"},
    "xlnet": {"model.memory_length": XLNET_MEMORY, "masking.rate": XLNET_TARGET_SHARE},
}


def run(scratch: Path, names: Sequence[str], rounds: int) -> Iterator[dict[str, Any]]:
    data = store_of_long_documents(scratch / "training")
    for work, peers in map(COMPARISONS.get, names):
        ours, theirs = [], {peer: [] for peer in peers}
        with contextlib.ExitStack() as stack:
            processes = {
                side: stack.enter_context(loky.ProcessPoolExecutor(1, env=_environment(side)))
                for side in ("jaxbert", *peers)
            }
            for _ in range(rounds):
                ours.append(processes["jaxbert"].submit(time_jaxbert, data, work).result())
                for peer in peers:
                    theirs[peer].append(processes[peer].submit(time_peer, peer.partition(",")[0], data, work).result())
        rates, shares = zip(*ours, strict=True)
        for side, measured in ({"jaxbert": rates} | theirs).items():
            ratio = statistics.median(rate / other for rate, other in zip(rates, measured, strict=True))
            yield {
                "training": str(work),
                "side": side,
                "tokens_per_second": round(statistics.median(measured)),
                "jaxbert_over_this": round(ratio, 2),
                "share_of_peak": round(statistics.median(shares) / ratio, 2),  # in the products that jaxbert needs
                "rounds": [round(rate) for rate in measured],
            }


def _environment(side: str) -> dict[str, str]:
    """Returns a side's environment. jaxbert tells glibc to keep freed memory, and a user of PyTorch could too."""
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
    return {"JAX_PLATFORMS": "cpu"} | (keeping if side.endswith("keeping memory") else {})


def time_jaxbert(data: Path, work: Workload, wait: Callable[[], None] = lambda: None) -> tuple[float, float]:
    """Returns what a real run logs after its warmup: tokens a second, and the share of the device's peak.

    `wait` is called once the step is compiled, and before the weights take any memory.
    """
    from jaxbert.cli.cluster import set_up_jax

    set_up_jax()
    from jaxbert.jobs.trainer import Trainer
    from jaxbert.training.loop import Loop

    lines, train_stage = [], Trainer._train_stage

    def train_in_turn(*arguments: Any) -> None:
        wait()
        train_stage(*arguments)

    overrides = _LIKE_THE_PEER[work.system] | {
        "model.num_layers": work.layers,
        "model.hidden_size": work.hidden,
        "model.num_heads": work.hidden // 64,
        "model.mlp_size": 4 * work.hidden,
        "model.activation": "gelu",
        "model.dropout": 0.1,
        "model.attention_dropout": work.attention_dropout,
        "mesh.data": 1,
        "speed.dtype": work.dtype,
        "optimizer.clip_norm": 1.0,
        "train.batch_size": work.rows,
        "train.seq_len": work.seq_len,
        "train.short_fraction": 0,
        "train.steps": work.warmup + work.steps,
        "train.log_every": work.warmup,
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Trainer, "_train_stage", train_in_turn),
        mock.patch.object(Loop, "_record", lambda loop, step, split, values: lines.append(values)),
        mock.patch.object(Loop, "_save"),  # the last step's checkpoint is not timed, and would keep the device busy
    ):
        jaxbert.pretrain(f"{work.system}/base", data, folder, overrides)
    warm, *_, last = lines
    rate = (last["tokens"] - warm["tokens"]) / (last["seconds"] - warm["seconds"])
    return rate, last["utilisation"] * rate / last["tokens_per_second"]


def time_peer(peer: str, data: Path, work: Workload, wait: Callable[[], None] = lambda: None) -> float:
    from benchmarks import peers  # only the peer's process imports PyTorch

    return peers.tokens_per_second(peer, data, work, wait)
