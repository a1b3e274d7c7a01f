"""Real tokens a second in training, input pipeline included: jaxbert beside `transformers`.

Each side runs in a process of its own, in alternating rounds, so that neither holds the other's memory.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxbert
from benchmarks.generated import generated_store
from jaxbert.data.layouts import RowsConfig
from jaxbert.data.rows import Rows
from jaxbert.data.store import Store


class Shape(NamedTuple):
    layers: int
    hidden: int
    rows: int
    seq_len: int


SHAPES = {"small": Shape(4, 256, 32, 128), "base": Shape(12, 768, 32, 128)}


def run(scratch: Path, shape: Shape, rounds: int, steps: int) -> Iterator[dict[str, Any]]:
    store = generated_store(scratch / "training", 2_000_000)
    sides: dict[str, Callable[[Path, Shape, int], float]] = {
        "jaxbert": time_jaxbert,
        "BertForMaskedLM": time_stock_peer,
        "BertForMaskedLM, head on targets only": time_tuned_peer,
    }
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rates[name].append(process.submit(side, store.path, shape, steps).result())
    for name, measured in rates.items():
        ratios = [ours / theirs for ours, theirs in zip(rates["jaxbert"], measured, strict=True)]
        yield {
            "training": name,
            "tokens_per_second": round(statistics.median(measured)),
            "jaxbert_over_this": round(statistics.median(ratios), 2),
            "rounds": [round(rate) for rate in measured],
        }


def time_jaxbert(data: Path, shape: Shape, steps: int) -> float:
    """The rate that a real run logs for its second stretch of `steps` steps."""
    overrides = {
        "model.num_layers": shape.layers,
        "model.hidden_size": shape.hidden,
        "model.num_heads": shape.hidden // 64,
        "model.mlp_size": 4 * shape.hidden,
        "model.activation": "gelu",
        "objective.name": "masked_lm",
        "rows.layout": "full_sentences",
        "masking.mode": "dynamic",
        "mesh.data": 1,
        "train.batch_size": shape.rows,
        "train.seq_len": shape.seq_len,
        "train.short_fraction": 0,
        "train.steps": 2 * steps,
        "train.log_every": steps,
    }
    with tempfile.TemporaryDirectory() as run_folder:
        return jaxbert.pretrain("bert/base", data, run_folder, overrides)["train"]["tokens_per_second"]


def time_stock_peer(data: Path, shape: Shape, steps: int) -> float:
    return _time_peer(data, shape, steps, lambda model, batch: model(**batch).loss)


def time_tuned_peer(data: Path, shape: Shape, steps: int) -> float:
    import torch

    def loss(model: Any, batch: dict[str, Any]) -> Any:
        hidden = model.bert(batch["input_ids"], batch["attention_mask"]).last_hidden_state
        is_target = batch["labels"] != -100
        return torch.nn.functional.cross_entropy(model.cls(hidden[is_target]), batch["labels"][is_target])

    return _time_peer(data, shape, steps, loss)


def _time_peer(data: Path, shape: Shape, steps: int, loss: Callable[[Any, dict[str, Any]], Any]) -> float:
    """The same rows, dropout, clipping and number type, with the library's own collator."""
    import torch
    import transformers

    store = Store(data)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.BertConfig(
        vocab_size=store.tokenizer.size,
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        num_attention_heads=shape.hidden // 64,
        intermediate_size=4 * shape.hidden,
    )
    model = transformers.BertForMaskedLM(config).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    tokenizer = transformers.BertTokenizer(store.tokenizer.backend.get_vocab())
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, pad_to_multiple_of=shape.seq_len)
    rows = Rows(store.train, store.tokenizer, RowsConfig(), shape.seq_len, seed=0)
    chosen = np.arange(2 * steps * shape.rows) % len(rows)
    built = rows.build(chosen, np.zeros_like(chosen))
    examples = [
        {"input_ids": ids[real > 0].tolist()} for ids, real in zip(built.input_ids, built.example_numbers, strict=True)
    ]
    loader = torch.utils.data.DataLoader(examples, shape.rows, collate_fn=collator, num_workers=2 * (device == "cuda"))

    warmup = min(steps, 3)
    tokens = 0
    for step, batch in zip(range(warmup + steps), loader, strict=False):
        tokens += int(batch["attention_mask"].sum())
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            value = loss(model, batch.to(device))
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step == warmup - 1:
            next(model.parameters()).sum().item()  # waits for the device
            start, tokens = time.perf_counter(), 0
    next(model.parameters()).sum().item()
    return tokens / (time.perf_counter() - start)
