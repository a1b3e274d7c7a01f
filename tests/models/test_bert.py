import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxbert
from jaxbert.data.masking import MaskingConfig
from jaxbert.models import bert
from jaxbert.models.bert import BertConfig
from jaxbert.models.bert_relatives import RobertaConfig
from jaxbert.models.dropout import Dropout
from jaxbert.models.network import SpeedConfig, apply
from jaxbert.objectives.base import Setup
from jaxbert.workflows.run_config import RunConfig


@pytest.mark.parametrize(
    ("recipe", "encoder", "with_heads"),
    [
        ("bert/tiny", 4_385_920, 4_433_468),
        ("bert/mini", 11_170_560, 11_267_900),
        ("bert/small", 28_763_648, 29_058_876),
        ("bert/medium", 41_373_184, 41_668_412),
        ("bert/base", 109_482_240, 110_106_428),
        ("bert/large", 335_141_888, 336_226_108),
        ("roberta/base", 124_054_272, 124_696_665),
        ("roberta/large", 354_309_120, 355_411_033),
    ],
)
def test_published_parameter_counts(recipe, encoder, with_heads):
    config = RunConfig.parse(jaxbert.configs(recipe))
    objective = config.objective.build(Setup(config.model, config.speed, MaskingConfig(), None, None))
    shapes = jax.eval_shape(objective.init, jax.random.key(0))
    sizes = {part: sum(leaf.size for leaf in jax.tree.leaves(tree)) for part, tree in shapes.items()}
    assert (sizes["encoder"] + sizes.get("pooler", 0), sum(sizes.values())) == (encoder, with_heads)


def test_flops_match_the_usual_reckoning():
    assert BertConfig().flops_per_token(128, 0.15) == pytest.approx(0.545e9, rel=0.002)


@pytest.mark.parametrize(("config", "deviation"), [(BertConfig, 0.0176), (RobertaConfig, 0.02)])
def test_layers_start_apart_with_the_papers_spread(config, deviation):
    network = config(vocab_size=10, num_layers=2, hidden_size=64, num_heads=1, mlp_size=512)
    first, second = nn.unbox(jax.jit(network.init_encoder)(jax.random.key(0)))["layers"]["mlp_in"]["kernel"]
    assert first.std() == pytest.approx(deviation, rel=0.02)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


@pytest.mark.parametrize("config", [BertConfig, RobertaConfig])
def test_with_the_neighbour_init_each_head_looks_at_its_neighbour(config, monkeypatch):
    network = config(
        vocab_size=500, num_layers=2, hidden_size=256, num_heads=4, mlp_size=64, max_positions=64, neighbour_init=True
    )
    params = nn.unbox(jax.jit(network.init_encoder)(jax.random.key(0)))
    seen, attend = [], bert.attend

    def record(weights):
        jax.debug.callback(seen.append, weights)
        return weights

    monkeypatch.setattr(
        bert, "attend", lambda q, k, v, numbers, _, precision: attend(q, k, v, numbers, record, precision)
    )
    apply(
        network.encoder(SpeedConfig()), params, np.random.default_rng(0).integers(0, 500, (1, 64))
    ).block_until_ready()
    assert len(seen) == 2
    for (weights,) in seen:
        for head, offset in zip(weights, (-1, 1, -2, 2), strict=True):
            assert np.diagonal(head, offset).mean() > 0.9


def test_an_id_past_the_table_is_not_silently_clamped():
    network = BertConfig(vocab_size=10, num_layers=1, hidden_size=8, num_heads=1, mlp_size=8, max_positions=4)
    params = nn.unbox(jax.jit(network.init_encoder)(jax.random.key(0)))
    encoder = network.encoder(SpeedConfig())
    assert np.isnan(apply(encoder, params, np.array([[1, 10]]))).all()
    with pytest.raises(jaxbert.UserError, match="5 tokens"):
        apply(encoder, params, np.ones((1, 5), int))


def test_dropout_keeps_the_mean_and_its_masks_are_independent():
    def dropped(seed):
        return np.asarray(
            apply(Dropout(0.1), {}, np.ones((16, 4, 64, 64), np.float32), dropout_key=jax.random.key(seed))
        )

    first, second = dropped(0), dropped(1)
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert first.mean() == pytest.approx(1, abs=0.003)
    others = [second, *(np.roll(first, shift, axis) for axis in range(4) for shift in (1, 2))]
    assert max(abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) for other in others) < 0.01
    assert (apply(Dropout(0.1), {}, first) == first).all()
