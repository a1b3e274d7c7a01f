"""Compares jaxbert with sentence-transformers: a released model on a retrieval set, and the time to train an embedder.

python -m benchmarks.search retrieval BEIR_FOLDER
python -m benchmarks.search training PAIRS.jsonl STSB_DEV.tsv    # the second needs `datasets` and `accelerate`
"""

import gzip
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky

import jaxbert
from jaxbert.cli.cluster import set_up_jax

RELEASED, TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
EPOCHS, BATCH_SIZE, RATE, SEQ_LEN = 4, 64, 3e-4, 128  # `finetune`'s defaults for BERT-Tiny


def records(file: Path) -> list[dict[str, Any]]:
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def our_retrieval(folder: Path) -> dict[str, float]:
    set_up_jax()
    scores = jaxbert.evaluate(RELEASED, task="retrieval", dev=folder)
    return {name: scores[name] for name in ("ndcg_at_10", "recall_at_100")}


def their_retrieval(folder: Path) -> dict[str, float]:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    corpus, queries = (
        {it["_id"]: f"{it.get('title', '')} {it['text']}".strip() for it in records(next(folder.glob(f"{name}.*")))}
        for name in ("corpus", "queries")
    )
    relevant: dict[str, set[str]] = {}
    for query, document, _ in map(str.split, (folder / "qrels/test.tsv").read_text().splitlines()[1:]):
        relevant.setdefault(query, set()).add(document)
    evaluator = InformationRetrievalEvaluator(queries, corpus, relevant, precision_recall_at_k=[100])
    scores = evaluator(SentenceTransformer(RELEASED))
    return {"ndcg_at_10": scores["cosine_ndcg@10"], "recall_at_100": scores["cosine_recall@100"]}


def our_training(pairs: Path, dev: Path, out: Path) -> dict[str, float]:
    set_up_jax()
    jaxbert.finetune(TINY, "embedding", pairs, dev, out)
    return {}


def their_training(pairs: Path, dev: Path, out: Path) -> dict[str, float]:
    import sentence_transformers as st
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = st.SentenceTransformer(TINY)
    model.max_seq_length = SEQ_LEN
    rows = [
        {"anchor": it["premise"], "positive": it["hypothesis"]} for it in records(pairs) if it["label"] == "entailment"
    ]
    arguments = st.SentenceTransformerTrainingArguments(
        str(out),
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=RATE,
        warmup_steps=0.1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    loss = MultipleNegativesRankingLoss(model)
    st.SentenceTransformerTrainer(model, arguments, Dataset.from_list(rows), loss=loss).train()
    model.save(str(out), create_model_card=False)
    return {}


def timed(function: Callable[..., dict[str, float]], *arguments: Path) -> dict[str, float]:
    """Runs one side in a new process, and adds its seconds, with the imports and any compiling."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as cache, loky.ProcessPoolExecutor(1, env={"JAXBERT_CACHE": cache}) as process:
        return process.submit(function, *arguments).result() | {"seconds": round(time.perf_counter() - began)}


def main(part: str, *names: str) -> None:
    paths = list(map(Path, names))
    if part == "retrieval":
        for side, function in {"jaxbert": our_retrieval, "sentence-transformers": their_retrieval}.items():
            print(json.dumps({"side": side} | timed(function, *paths)), flush=True)
        return
    pairs, stsb = paths
    with tempfile.TemporaryDirectory() as scratch:
        # jaxbert scores a dev set after each epoch. It is kept small, since the other side scores none.
        (dev := Path(scratch, "dev.jsonl")).write_text("\n".join(map(json.dumps, records(pairs)[:200])))
        sides = {"jaxbert": our_training, "sentence-transformers": their_training}
        found = {side: timed(function, pairs, dev, Path(scratch, side)) for side, function in sides.items()}
        for side, model in {"before": TINY, **{side: Path(scratch, side) for side in sides}}.items():
            spearman = jaxbert.evaluate(model, task="similarity", dev=stsb)["spearman"]
            print(json.dumps({"side": side, "spearman": round(spearman, 4)} | found.get(side, {})), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
