import itertools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import torch

from jaxbert.training.optimizers import OptimizerConfig, build, schedule


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear", [0, 0.5, 1, 0.5, 0.0125]),
        ("linear_from_start", [0, 0.5, 0.8, 0.4, 0.01]),
        ("linear_times_warmup", [0, 0.45, 0.8, 0.4, 0.01]),
        ("constant", [0, 0.5, 1, 1, 1]),
        ("stable_decay", [0, 0.5, 1, 1, 1 / 30]),
    ],
)
def test_schedules(name, expected):
    rate = schedule(OptimizerConfig(learning_rate=2, schedule=name, warmup_fraction=0.2), steps=100)
    assert [rate(step) / 2 for step in (0, 10, 20, 60, 99)] == pytest.approx(expected)


def test_a_schedule_can_end_above_zero():
    rate = schedule(OptimizerConfig(learning_rate=1, warmup_fraction=0.2, final_fraction=0.1), steps=100)
    assert [rate(step) for step in (10, 20, 60, 100)] == pytest.approx([0.5, 1, 0.55, 0.1])


def updates(grads, fixed=False, **options):
    """Trains a stack of matrices and a stack of biases, all ones, with these gradients."""
    boxed = {
        "kernel": nn.Partitioned(np.ones((2, 1, 1), np.float32), ("layers", "embed", "mlp")),
        "bias": nn.Partitioned(np.ones((2, 1), np.float32), ("layers", "mlp")),
    }
    config = OptimizerConfig(learning_rate=0.1, schedule="constant", warmup_fraction=0, **options)
    optimizer, params = build(config, 100, boxed, dict.fromkeys(boxed, fixed)), nn.unbox(boxed)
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


def unstacked_lamb(weight, grads, is_matrix):
    """ALBERT's LAMB on one layer's tensor, at rate 0.1 with decay 0.2."""
    mean = square = 0
    for grad in grads:
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        step = mean / (np.sqrt(square) + 1e-6) + 0.2 * weight * is_matrix
        sizes = np.linalg.norm(weight), np.linalg.norm(step)
        weight = weight - 0.1 * step * (sizes[0] / sizes[1] if is_matrix and all(sizes) else 1)
    return weight


def test_lamb_on_stacked_layers_equals_lamb_on_each_layer():
    rng = np.random.default_rng(0)
    shapes = {"kernel": (3, 4, 5), "bias": (3, 5), "table": (6, 4)}
    names = {"kernel": ("layers", "embed", "mlp"), "bias": ("layers", "mlp"), "table": ("vocab", "embed")}
    start = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    start["kernel"] *= np.array([0, 1, 30], np.float32)[:, None, None]
    grads = [{name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()} for _ in range(4)]
    settings = {"schedule": "constant", "warmup_fraction": 0, "bias_correction": False, "clip_norm": None}
    config = OptimizerConfig(name="lamb", learning_rate=0.1, weight_decay=0.2, **settings)
    boxed = {name: nn.Partitioned(start[name], names[name]) for name in shapes}
    optimizer, params = build(config, 100, boxed, dict.fromkeys(shapes, False)), start
    state = optimizer.init(params)
    for grad in grads:
        change, state = optimizer.update(grad, state, params)
        params = optax.apply_updates(params, change)

    for name, layer in [("table", ...), *((name, layer) for name in ("kernel", "bias") for layer in range(3))]:
        expected = unstacked_lamb(start[name][layer], [grad[name][layer] for grad in grads], name != "bias")
        np.testing.assert_allclose(params[name][layer], expected, rtol=1e-4, atol=1e-5)


def test_muon_on_stacked_layers_equals_pytorchs_on_each_matrix_and_adam_on_the_rest():
    rng = np.random.default_rng(0)
    layout = {
        "wide": ((2, 8, 12), ("layers", "embed", "mlp")),
        "tall": ((2, 12, 8), ("layers", "mlp", "embed")),
        "bias": ((2, 12), ("layers", "mlp")),
        "table": ((6, 8), ("vocab", "embed")),
    }
    start, *grads = (
        {name: rng.normal(size=shape).astype(np.float32) for name, (shape, _) in layout.items()} for _ in range(4)
    )

    def trained(name):
        settings = {"schedule": "constant", "warmup_fraction": 0, "weight_decay": 0.2, "clip_norm": None}
        boxed = {name: nn.Partitioned(start[name], names) for name, (_, names) in layout.items()}
        config = OptimizerConfig(name=name, learning_rate=0.1, **settings)
        optimizer, params = build(config, 100, boxed, dict.fromkeys(layout, False)), start
        state = optimizer.init(params)
        for grad in grads:
            change, state = jax.jit(optimizer.update)(grad, state, params)
            params = optax.apply_updates(params, change)
        return params

    found, adam = trained("muon"), trained("adam")
    for name, layer in itertools.product(("wide", "tall"), range(2)):
        matrix = torch.tensor(start[name][layer], requires_grad=True)
        oracle = torch.optim.Muon([matrix], 0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
        for grad in grads:
            matrix.grad = torch.tensor(grad[name][layer])
            oracle.step()
        # PyTorch's products are in bfloat16.
        error, moved = (np.linalg.norm(matrix.detach().numpy() - other[name][layer]) for other in (found, start))
        assert error < 0.02 * moved
    for name in ("bias", "table"):
        np.testing.assert_array_equal(found[name], adam[name])


def test_layer_decay_equals_a_hand_worked_table():
    def ones(shape, names):
        return nn.Partitioned(np.ones(shape, np.float32), names)

    encoder = {"tokens": ones((1, 1), ("vocab", "embed")), "layers": ones((3, 1, 1), ("layers", "embed", "mlp"))}
    boxed = {"encoder": encoder, "task_head": ones((1,), ("classes",))}
    config = OptimizerConfig(
        learning_rate=1, schedule="constant", warmup_fraction=0, weight_decay=0, layer_decay=0.5, clip_norm=None
    )
    params = nn.unbox(boxed)
    optimizer = build(config, 10, boxed, jax.tree.map(lambda _: False, params))
    change, _ = optimizer.update(params, optimizer.init(params), params)
    found = [*change["encoder"]["tokens"].ravel(), *change["encoder"]["layers"].ravel(), *change["task_head"]]
    assert found == pytest.approx([-1 / 16, -1 / 8, -1 / 4, -1 / 2, -1], rel=1e-3)
