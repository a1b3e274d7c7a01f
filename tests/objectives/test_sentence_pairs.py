import random

import pytest

import jaxbert
from tests import corpora
from tests.tiny import NO_DROPOUT, TINY

STAGES = ["First", "Then", "Later", "Finally"]
TOPICS = ["cats", "rivers", "jazz", "oranges"]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["bert/smoke", "albert/smoke"])
def test_both_sentence_heads_learn_a_corpus_with_a_clear_order(tmp_path, recipe):
    """Each document keeps to one topic, and goes through the same stages."""
    rng = random.Random(0)
    documents = [
        [" ".join(f"{stage} {topic} {topic} {rng.choice(corpora.VERBS)}." for stage in STAGES)]
        for topic in rng.choices(TOPICS, k=4000)
    ]
    jaxbert.prepare(corpora.write(tmp_path / "a.txt", documents), tmp_path / "data", vocab_size=200)
    shape = {
        "model.num_heads": 4,
        "model.neighbour_init": False,
        "train.seq_len": 24,
        "train.batch_size": 32,
        "evaluation.rows": 512,
    }
    run = {
        "train.steps": 1500,
        "train.log_every": 500,
        "optimizer.name": "adam",
        "optimizer.learning_rate": 2e-3,
        "optimizer.bias_correction": True,
    }
    heldout = jaxbert.pretrain(recipe, tmp_path / "data", tmp_path / "run", TINY | NO_DROPOUT | shape | run)["heldout"]
    print(f"{recipe}: held-out pair accuracy {heldout['pair_accuracy']:.3f}")
    assert heldout["pair_accuracy"] > 0.9
