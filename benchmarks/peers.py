"""Takes training steps in `transformers`, on jaxbert's rows and with the same dropout, clipping and number type."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.workload import GENERATOR_FRACTION, XLNET_MEMORY, XLNET_TARGET_SHARE, Workload
from jaxbert.data.layouts import RowsConfig
from jaxbert.data.rows import Rows
from jaxbert.data.store import Store

Batch = dict[str, torch.Tensor]
Peer = tuple[torch.nn.Module, Callable[[Batch], torch.Tensor]]  # what is trained, and its loss


def _shape(work: Workload, vocab_size: int, fraction: float = 1) -> dict[str, Any]:
    hidden = round(work.hidden * fraction)
    return {
        "vocab_size": vocab_size,
        "num_hidden_layers": work.layers,
        "hidden_size": hidden,
        "num_attention_heads": max(1, hidden // 64),
        "intermediate_size": 4 * hidden,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": work.attention_dropout,
        "attn_implementation": "sdpa",
    }


def stock_bert(work: Workload, vocab_size: int) -> Peer:
    model = transformers.BertForMaskedLM(transformers.BertConfig(**_shape(work, vocab_size)))
    return model, lambda batch: model(**batch).loss


def compiled_bert(work: Workload, vocab_size: int) -> Peer:
    model, loss = stock_bert(work, vocab_size)
    model.compile()
    return model, loss


def tuned_bert(work: Workload, vocab_size: int) -> Peer:
    model, _ = stock_bert(work, vocab_size)

    def loss(batch: Batch) -> torch.Tensor:
        hidden = model.bert(batch["input_ids"], batch["attention_mask"]).last_hidden_state
        is_target = batch["labels"] != -100
        return torch.nn.functional.cross_entropy(model.cls(hidden[is_target]), batch["labels"][is_target])

    return model, loss


def albert(work: Workload, vocab_size: int) -> Peer:
    model = transformers.AlbertForPreTraining(transformers.AlbertConfig(**_shape(work, vocab_size)))
    return model, lambda batch: model(**batch, sentence_order_label=batch["input_ids"][:, 1] % 2).loss


def electra(work: Workload, vocab_size: int) -> Peer:
    def config(fraction: float) -> Any:
        return transformers.ElectraConfig(embedding_size=work.hidden, **_shape(work, vocab_size, fraction))

    generator = transformers.ElectraForMaskedLM(config(GENERATOR_FRACTION))
    discriminator = transformers.ElectraForPreTraining(config(1))
    discriminator.electra.embeddings = generator.electra.embeddings

    def loss(batch: Batch) -> torch.Tensor:
        guessed, is_target, shown = generator(**batch), batch["labels"] != -100, batch["input_ids"].clone()
        shown[is_target] = torch.multinomial(guessed.logits[is_target].detach().softmax(-1), 1)[:, 0]
        is_replaced = is_target & (shown != batch["labels"])
        return guessed.loss + 50 * discriminator(shown, batch["attention_mask"], labels=is_replaced).loss

    return torch.nn.ModuleList([generator, discriminator]), loss


def xlnet(work: Workload, vocab_size: int) -> Peer:
    """Builds XLNet with a query for each target only. The library's collator would make one for every token."""
    shape = {"d_model": work.hidden, "n_layer": work.layers, "n_head": work.hidden // 64, "d_inner": 4 * work.hidden}
    config = transformers.XLNetConfig(vocab_size=vocab_size, mem_len=XLNET_MEMORY, reuse_len=work.seq_len // 2, **shape)
    model = transformers.XLNetLMHeadModel(config)
    memory = [torch.zeros(XLNET_MEMORY, work.rows, work.hidden)] * work.layers

    def loss(batch: Batch) -> torch.Tensor:
        ids = batch["input_ids"]
        columns = torch.rand(ids.shape).argsort()[:, : round(XLNET_TARGET_SHARE * work.seq_len)]
        turns = torch.zeros_like(ids).scatter(1, columns, torch.arange(1, columns.shape[1] + 1).expand_as(columns))
        output = model(
            ids,
            mems=memory,
            use_mems=True,
            perm_mask=((turns[:, None] >= turns[..., None]) & (turns[:, None] > 0)).float(),
            target_mapping=torch.nn.functional.one_hot(columns, work.seq_len).float(),
            token_type_ids=torch.zeros_like(ids),
            labels=ids.gather(1, columns),
        )
        memory[:] = output.mems
        return output.loss

    return model, loss


def tokens_per_second(peer: str, data: Path, work: Workload, wait: Callable[[], None]) -> float:
    """Returns the real tokens a second of `peer`, which names one of the functions above.

    `wait` is called after the first step, which compiles.
    """
    store, device = Store(data), work.device
    model, loss = globals()[peer](work, store.tokenizer.size)
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-4, fused=True)
    tokens, start = 0, 0.0
    for step, batch in enumerate(_loader(store, work, device), 1):
        tokens += int(batch["attention_mask"].sum())
        with torch.autocast(device, torch.bfloat16, enabled=work.dtype == "bfloat16"):
            value = loss({name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()})
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step == 1:
            del value
            torch.cuda.empty_cache()
            wait()
        if step == work.warmup:
            next(model.parameters()).sum().item()  # waits for the device
            start, tokens = time.perf_counter(), 0
    next(model.parameters()).sum().item()
    return tokens / (time.perf_counter() - start)


def _loader(store: Store, work: Workload, device: str) -> Any:
    rows = Rows(store.train, store.tokenizer, RowsConfig(layout="doc_words"), work.seq_len, seed=0)
    chosen = np.arange((work.warmup + work.steps) * work.rows) % len(rows)
    built = rows.build(chosen, np.zeros_like(chosen))
    examples = [
        {"input_ids": ids[real > 0].tolist()} for ids, real in zip(built.input_ids, built.example_numbers, strict=True)
    ]
    tokenizer = transformers.BertTokenizer(store.tokenizer.backend.get_vocab())
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, pad_to_multiple_of=work.seq_len)
    workers = {"num_workers": work.loaders, "multiprocessing_context": "fork"} if work.loaders else {}
    return torch.utils.data.DataLoader(examples, work.rows, collate_fn=collator, pin_memory=device == "cuda", **workers)
