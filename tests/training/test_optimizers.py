import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import torch

from jaxbert.training.optimizers import OptimizerConfig, adam, schedule


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear", [0, 0.5, 1, 0.5, 0.0125]),
        ("linear_from_start", [0, 0.5, 0.8, 0.4, 0.01]),
        ("constant", [0, 0.5, 1, 1, 1]),
    ],
)
def test_schedules(name, expected):
    rate = schedule(OptimizerConfig(learning_rate=2, schedule=name, warmup_fraction=0.2), steps=100)
    assert [rate(step) / 2 for step in (0, 10, 20, 60, 99)] == pytest.approx(expected)


def updates(grads, fixed=False, **options):
    """Trains a stack of matrices and a stack of biases, all ones, with these gradients."""
    boxed = {
        "kernel": nn.Partitioned(np.ones((2, 1, 1), np.float32), ("layers", "embed", "mlp")),
        "bias": nn.Partitioned(np.ones((2, 1), np.float32), ("layers", "mlp")),
    }
    config = OptimizerConfig(learning_rate=0.1, schedule="constant", warmup_fraction=0, **options)
    optimizer, params = adam(config, 100, boxed, dict.fromkeys(boxed, fixed)), nn.unbox(boxed)
    state = optimizer.init(params)
    for grad in grads:
        change, state = optimizer.update(
            jax.tree.map(lambda p, grad=grad: np.full_like(p, grad), params), state, params
        )
        params = optax.apply_updates(params, change)
    return {name: value.ravel()[0] for name, value in params.items()}


def test_berts_adam_has_no_bias_correction_and_decays_only_matrices():
    # The norm of four gradients of 3 is 6, so each is clipped to 0.5.
    step = 0.1 * 0.5 / (np.sqrt(0.001 * 0.25) + 0.01)
    found = updates([3.0], bias_correction=False, epsilon=0.01, weight_decay=0.2)
    assert found == pytest.approx({"kernel": 1 - 0.1 * (step + 0.2), "bias": 1 - 0.1 * step}, rel=1e-5)


def test_robertas_adam_follows_pytorch_and_decays_everything():
    grads = [3.0, -1.0, 0.5, 2.0]
    weight = torch.ones(1, requires_grad=True)
    oracle = torch.optim.AdamW([weight], lr=0.1, betas=(0.9, 0.98), eps=1e-9, weight_decay=0.2)
    for grad in grads:
        weight.grad = torch.tensor([grad])
        oracle.step()
    found = updates(grads, beta2=0.98, epsilon=1e-9, weight_decay=0.2, decay_applies_to="all", clip_norm=None)
    assert found == pytest.approx({"kernel": weight.item(), "bias": weight.item()}, rel=1e-5)


def test_fixed_parameters_do_not_decay():
    assert updates([0.0], fixed=True, decay_applies_to="all") == {"kernel": 1, "bias": 1}
