import random

import pytest

import jaxbert
from tests import corpora
from tests.tiny import NO_DROPOUT, TINY

STAGES = ["First", "Then", "Later", "Finally"]
TOPICS = [first + second for first in ("ka", "mo", "su", "ti", "re") for second in ("l", "n", "p", "x")]


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "rate"), [("bert/smoke", 1e-3), ("albert/smoke", 1e-2)])
def test_both_sentence_heads_learn_a_corpus_with_a_clear_order(tmp_path, recipe, rate):
    """Each document keeps to one topic, and goes through the same stages."""
    rng = random.Random(0)
    documents = [
        [" ".join(f"{stage} {topic} {topic} {topic}." for stage in STAGES)] for topic in rng.choices(TOPICS, k=4000)
    ]
    jaxbert.prepare(corpora.write(tmp_path / "a.txt", documents), tmp_path / "data", vocab_size=200)
    shape = {"model.hidden_size": 64, "train.seq_len": 24, "train.batch_size": 32, "evaluation.rows": 512}
    run = {"train.steps": 1200, "train.log_every": 200, "optimizer.learning_rate": rate}
    heldout = jaxbert.pretrain(recipe, tmp_path / "data", tmp_path / "run", TINY | NO_DROPOUT | shape | run)["heldout"]
    print(f"{recipe}: held-out pair accuracy {heldout['pair_accuracy']:.3f}")
    assert heldout["pair_accuracy"] > 0.9
