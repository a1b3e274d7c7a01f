"""What is compiled for a GPU, run on a CPU beside the CPU's own path."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxbert.layers.attention import fused
from jaxbert.layers.matmul import affine
from jaxbert.layers.network import SpeedConfig, apply
from jaxbert.layers.norm import layer_norm
from tests.building import Built
from tests.layers.test_attention import compiling_for


def test_a_gpus_one_pass_norm_of_bfloat16_is_exact_even_far_from_zero():
    x = jnp.asarray(np.random.default_rng(0).normal(20, 1, (4, 256)), jnp.bfloat16)
    exact = np.float64(x) - np.float64(x).mean(-1, keepdims=True)
    with compiling_for("gpu"):
        found = apply(layer_norm(1e-12, SpeedConfig(dtype="float32"), "norm", False), {"scale": np.ones(256, "f")}, x)
    np.testing.assert_allclose(found, exact / exact.std(-1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_gpus_layer_norm_has_the_value_and_gradients_of_flaxs(has_bias):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(3, 2, (2, 4, 5, 16)).astype(np.float32)
    params = {name: rng.normal(size=16).astype(np.float32) for name in ["scale", "bias"][: 1 + has_bias]}

    def results(platform):
        def loss(params, x):
            normed = apply(layer_norm(0.1, SpeedConfig(dtype="float32"), "norm", has_bias), params, x)
            return jnp.sum(normed * weights), normed

        with compiling_for(platform):
            return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, x)

    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), results("gpu"), results("cpu"))


def test_a_gpu_multiplies_no_float32_going_back_from_float32_logits():
    x, table = jnp.ones((2, 4, 8), jnp.bfloat16), jnp.ones((16, 8))
    with compiling_for("gpu"):
        gradient = jax.grad(
            lambda *factors: affine(*factors, jnp.zeros(16), SpeedConfig(), 1, jnp.float32).sum(), (0, 1)
        )
        products = [step for step in jax.make_jaxpr(gradient)(x, table).eqns if step.primitive.name == "dot_general"]
    assert len(products) >= 2
    assert all(factor.aval.dtype == jnp.bfloat16 for product in products for factor in product.invars)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("bert/smoke", {}),
        ("xlnet/smoke", {}),
        ("modernbert/smoke", {"model.window": 16, "train.seq_len": 64, "model.max_positions": 64}),
    ],
)
def test_a_gpus_bfloat16_gradients_are_close_to_a_cpus_float32_ones(store, monkeypatch, recipe, overrides):
    """With the same dropout masks. Without a GPU, JAX's own attention stands in for cuDNN's."""
    attention = jax.nn.dot_product_attention
    if jax.default_backend() != "gpu":
        monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *x, implementation, **rest: attention(*x, **rest))
    monkeypatch.setitem(fused.PLANNED, "cuDNN", fused.cudnn)

    def gradients(platform):
        with compiling_for(platform):
            built = Built(store, recipe, overrides)
            memory = jax.tree.map(jnp.ones_like, built.objective.memory(built.config.train.batch_size))
            return jax.jit(built.step.gradients)(built.random_params(0.1), built.placed_rows(1), 0, memory)[0]

    expected, found = gradients("cpu"), gradients("gpu")
    floor = 1e-3 * optax.tree.norm(expected)
    for grads in (expected, found) if recipe == "bert/smoke" else ():
        del grads["encoder"]["layers"]["key"]["bias"]  # the softmax cancels it, so its gradient is only rounding
    errors = jax.tree.map(lambda a, b: jnp.linalg.norm(a - b) / (jnp.linalg.norm(b) + floor), found, expected)
    assert 0 < max(jax.tree.leaves(errors)) < 0.05, {
        p: float(e) for p, e in jax.tree.leaves_with_path(errors) if e > 0.05
    }
