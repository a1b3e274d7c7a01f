import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from jaxbert.training.tally import Tally
from tests.building import Built
from tests.tiny import NO_DROPOUT

# Packed pairs and whole words make every micro-batch's counts differ.
UNEVEN = NO_DROPOUT | {"rows.pack": True, "masking.unit": "word", "rows.short_probability": 0.5, "train.steps": 6}
CUBE = {"mesh.data": 2, "mesh.fsdp": 2, "mesh.tensor": 2}


@functools.cache
def curve(store, overrides):
    built = Built(store, "bert/smoke", dict(overrides))
    state, step = built.step.initial_state(), built.step.compile(built.placed_rows())
    points = []
    for number in range(built.config.train.steps):
        state, outcome = step(state, built.placed_rows(number), np.int32(number))
        means = Tally([(outcome.sums, outcome.counts)]).means(built.objective.weights)
        points.append([means["mlm_loss"], means["pair_loss"], outcome.grad_norm])
    return np.array(points)


@pytest.mark.parametrize(
    "split",
    [
        {"mesh.data": 8},
        {"mesh.fsdp": 8},
        CUBE,
        {"train.accumulation": 4},
        CUBE | {"train.accumulation": 2, "speed.layers": "scan", "speed.remat": "full"},
        {"mesh.fsdp": 2, "mesh.tensor": 3},  # divides neither the heads nor the vocabulary
    ],
    ids=str,
)
def test_one_loss_curve_however_the_batch_is_split(store, split):
    expected = curve(store, tuple(UNEVEN.items()))
    assert expected[-1, 0] < expected[0, 0] - 0.1
    np.testing.assert_allclose(curve(store, tuple((UNEVEN | split).items())), expected, atol=1e-4)


def test_dropout_differs_between_steps_and_micro_batches(store):
    built = Built(store, "roberta/smoke")
    params, once = built.random_params(), built.placed_rows()
    loss = jax.jit(lambda rows, step: built.step.gradients(params, rows, step)[1]["mlm_loss"])
    assert loss(once, 0) == loss(once, 0) != loss(once, 1)
    twice = jax.tree.map(lambda rows: np.concatenate([rows, rows]), once)
    assert abs(loss(twice, 0) - 2 * loss(once, 0)) > 0.01


def test_the_state_is_created_sharded_and_is_donated(store):
    built = Built(store, "bert/smoke", UNEVEN | CUBE)
    state = built.step.initial_state()
    for tree in (state.params, state.optimizer["square"]):
        kernel = tree["encoder"]["layers"]["mlp_in"]["kernel"]
        assert kernel.sharding.spec == PartitionSpec(None, "fsdp", "tensor")
        assert kernel.addressable_shards[0].data.shape == (2, 16, 24)
    built.step.compile(built.placed_rows())(state, built.placed_rows(), np.int32(0))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))


def test_batch_8192_steps_in_the_temporary_memory_of_one_micro_batch(store):
    def compiled(batch_size):
        overrides = {"mesh.data": 8, "train.batch_size": batch_size, "train.accumulation": batch_size // 256}
        built = Built(store, "roberta/smoke", overrides | {"train.seq_len": 16, "model.num_layers": 1})
        return built, built.step.compile(built.placed_rows())

    (_, single), (built, whole) = compiled(256), compiled(8192)
    assert whole.memory_analysis().temp_size_in_bytes < 1.2 * single.memory_analysis().temp_size_in_bytes
    assert not re.search(r"all-gather|all-to-all", whole.as_text())
    _, outcome = whole(built.step.initial_state(), built.placed_rows(), np.int32(0))
    assert outcome.counts["tokens"] == np.count_nonzero(built.rows().example_numbers)
    assert 0 < outcome.grad_norm < np.inf


def test_logits_exist_only_at_the_targets(store):
    built = Built(store, "roberta/smoke")
    text = jax.jit(built.step.gradients).lower(built.random_params(), built.placed_rows(), 0).as_text()
    size = store.tokenizer.size
    assert f"16x8x{size}x" in text and f"16x48x{size}x" not in text
