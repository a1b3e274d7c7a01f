"""The fused kernels beside the reference, and which is chosen when."""

import contextlib
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn_internals

from jaxbert import UserError
from jaxbert.layers.attention import fused, kernel_check, kernel_choice, with_dropout
from jaxbert.layers.attention.attend import attend
from jaxbert.layers.attention.kernel_check import Shape
from jaxbert.layers.attention.reference import AttentionMask, plain
from jaxbert.layers.dropout import Dropout
from jaxbert.layers.network import PLANNED_PLATFORM, SpeedConfig
from tests.building import Built
from tests.tiny import CUBE, NO_DROPOUT

interpreted_splash = functools.partial(fused.splash, interpret=True)
FUSABLE = NO_DROPOUT | {"train.seq_len": 128, "model.max_positions": 128, "train.batch_size": 4}


@contextlib.contextmanager
def compiling_for(platform):
    token = PLANNED_PLATFORM.set(platform)
    try:
        yield
    finally:
        PLANNED_PLATFORM.reset(token)


def test_the_reference_equals_pytorch_on_each_packed_example_alone():
    torch = pytest.importorskip("torch")  # the rest of this file also runs where there is none
    heads = np.random.default_rng(0).normal(size=(3, 1, 12, 2, 8)).astype(np.float32)
    found = plain(*heads, AttentionMask(np.array([[1] * 4 + [2] * 6 + [0] * 2])))
    for own in (slice(0, 4), slice(4, 10)):
        alone = torch.nn.functional.scaled_dot_product_attention(*torch.tensor(heads[:, :, own]).transpose(2, 3))
        np.testing.assert_allclose(found[:, own], alone.transpose(1, 2), atol=1e-5)


def test_splash_equals_the_reference_with_its_gradients():
    assert kernel_check.relative_error(interpreted_splash, Shape(256, 2, 64), jnp.float32) < 1e-5


@pytest.mark.parametrize("shape", [Shape(32, 2, 16, True), Shape(32, 2, 16), Shape(44, 2, 16, reach=4)])
def test_what_cudnn_is_asked_for_equals_the_reference(monkeypatch, shape):
    """JAX's own attention stands in for cuDNN's, with the same lengths or mask."""
    attention = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *x, implementation, **rest: attention(*x, **rest))
    assert kernel_check.relative_error(fused.cudnn, shape, jnp.float32) < 1e-5


def test_the_kernel_with_dropout_equals_the_reference_with_the_same_masks_and_no_others():
    shape = Shape(256, 2, 32, dropout=0.3)
    kernel = kernel_check.kernel_with_dropout(shape, interpret=True)
    assert kernel_check.relative_error(kernel, shape, jnp.float32) < 1e-5
    assert kernel_check.relative_error(plain, shape, jnp.float32) > 10 * kernel_check.TOLERANCE


@pytest.mark.grid
def test_a_sharded_step_has_the_same_gradients_with_the_kernel_that_has_dropout(store, monkeypatch):
    overrides = FUSABLE | {"model.attention_dropout": 0.3, "model.hidden_size": 64, "speed.dtype": "float32"}

    def gradients(changes):
        built = Built(store, "roberta/smoke", overrides | changes)

        def traced(params, rows):
            with built.step.mesh.tracing():
                return built.step.gradients(params, rows, jnp.int32(0))[0]

        return jax.jit(traced)(built.random_params(0.1), built.placed_rows())

    expected = gradients({})
    monkeypatch.setattr(with_dropout, "attention", functools.partial(with_dropout.attention, interpret=True))
    monkeypatch.setattr(kernel_choice, "_obstacle_here", lambda *_: None)
    with compiling_for("tpu"), kernel_choice.recorded() as choices:
        found = gradients({"speed.attention": "fused_dropout", "mesh.data": 2, "mesh.tensor": 2})
    assert kernel_choice.WITH_DROPOUT in [choice.kernel for choice in choices]
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), found, expected)


def test_the_kernel_with_dropout_lowers_for_a_tpu():
    heads, mask = jnp.ones((4, 256, 2, 64), jnp.bfloat16), AttentionMask(jnp.ones((4, 256), jnp.int32))
    kernel = kernel_check.kernel_with_dropout(Shape(256, 2, 64, dropout=0.1))
    gradient = jax.jit(jax.grad(lambda x: kernel(x, x, x, mask).astype(jnp.float32).sum()))
    with compiling_for("tpu"):
        assert gradient.trace(heads).lower(lowering_platforms=("tpu",)).as_text().count("tpu_custom_call") == 3


def seeing(change):
    return lambda query, key, value, mask: plain(query, key, value, AttentionMask(change(mask.examples)))


def raising(*_):
    raise RuntimeError("no execution plan")


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (plain, None),
        (seeing(lambda examples: jnp.minimum(examples, 1)), "is off by"),  # it sees the other examples
        (seeing(lambda examples: jnp.maximum(examples, jnp.roll(examples, 1, 1))), "is off by"),  # one token too many
        (raising, "raised RuntimeError .no execution plan"),
    ],
)
def test_a_kernel_that_fails_its_check_is_replaced_under_auto_and_refused_under_fused(
    monkeypatch, capsys, kernel, problem
):
    monkeypatch.setattr(kernel_choice, "platform", lambda: "gpu")
    monkeypatch.setattr(kernel_choice, "_obstacle_here", lambda *_: None)
    monkeypatch.setattr(kernel_check, "failure", functools.cache(kernel_check.failure.__wrapped__))
    monkeypatch.setitem(fused.FUSED, "cuDNN", kernel)
    heads = np.random.default_rng(0).normal(size=(1, 64, 1, 16)).astype(np.float32)
    mask = AttentionMask(np.repeat([[1, 2]], 32, axis=1))

    def attention(setting):
        speed = SpeedConfig(attention=setting)
        return jax.jit(lambda x: attend(x, x, x, mask, Dropout(0).bind({}), speed, None))(heads)

    with kernel_choice.recorded() as choices:
        np.testing.assert_allclose(attention("auto"), attention("plain"), atol=1e-6)
    assert choices[0].kernel == (kernel_choice.PLAIN if problem else "cuDNN")
    if problem:
        assert re.search(f"cuDNN attention {problem}", " ".join(capsys.readouterr().err.split()))
        with pytest.raises(UserError, match=f"cuDNN attention {problem}"):
            attention("fused")


def test_a_run_is_told_what_attention_dropout_costs_only_where_it_rules_out_a_kernel():
    def lines(platform):
        with compiling_for(platform):
            return kernel_choice.describe([kernel_choice.choose(SpeedConfig(), Shape(512, 16, 64, dropout=0.1))])

    _, cost = lines("gpu")
    assert "29 MB" in cost and "model.attention_dropout=0" in cost
    assert lines("cpu") == ["Attention: plain XLA, since a CPU has no fused kernel."]


@pytest.mark.parametrize(
    ("platform", "speed", "length", "obstacle", "expected"),
    [
        ("gpu", {}, 128, None, "cuDNN"),
        ("tpu", {}, 512, None, "splash"),
        ("tpu", {}, 128, None, "plain XLA: the rows are shorter"),
        ("tpu", {"attention": "fused"}, 128, None, "splash"),
        ("tpu", {}, 520, None, "plain XLA: the length, 520,"),
        ("gpu", {}, 128, "there is dropout", "plain XLA: there is dropout"),
        ("gpu", {"dtype": "float32"}, 128, None, "plain XLA: speed.dtype"),
        ("gpu", {"attention": "plain"}, 128, None, "plain XLA: speed.attention=plain"),
        ("cpu", {}, 128, None, "plain XLA: a CPU"),
    ],
)
def test_the_choice_and_its_reason(platform, speed, length, obstacle, expected):
    with compiling_for(platform):
        choice = kernel_choice.choose(SpeedConfig(**speed), Shape(length, 2, 64), obstacle=obstacle)
    assert f"{choice.kernel}: {choice.reason}".startswith(expected)


@pytest.mark.parametrize(("recipe", "cause"), [("roberta/smoke", "attention_dropout"), ("xlnet/smoke", "XLNet adds")])
def test_insisting_on_a_fused_kernel_drops_neither_dropout_nor_a_bias(store, recipe, cause):
    with compiling_for("gpu"), pytest.raises(UserError, match=cause):
        built = Built(store, recipe, {"speed.attention": "fused"})
        built.step.trace(built.placed_rows(), 1)


@pytest.mark.grid
def test_an_accelerators_path_gives_a_cpus_gradients(store, monkeypatch):
    """A GPU's norms and activations, a padded vocabulary, and splash under `shard_map`, on packed rows."""
    overrides = FUSABLE | {"rows.layout": "doc_sentences", "rows.pack": True, "speed.dtype": "float32"}

    def gradients(overrides):
        built = Built(store, "roberta/smoke", overrides)

        def traced(params, rows):
            with built.step.mesh.tracing():
                return built.step.gradients(params, rows, jnp.int32(0))[0]

        return jax.jit(traced)(built.random_params(), built.placed_rows())

    expected = gradients(overrides)
    monkeypatch.setitem(fused.PLANNED, "cuDNN", interpreted_splash)
    monkeypatch.setattr(kernel_choice, "_obstacle_here", lambda _, shape: "starting" if shape.length == 1 else None)
    with compiling_for("gpu"), kernel_choice.recorded() as choices:
        found = gradients(overrides | {"mesh.data": 2, "mesh.tensor": 2})
    assert choices[-1].kernel == "cuDNN" and store.tokenizer.size % 64
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), found, expected)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("platform", "pack", "calls"),
    [
        ("gpu", False, {"__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"}),
        ("gpu", True, {"__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"}),
        ("tpu", True, {"tpu_custom_call"}),
    ],
)
def test_the_sharded_step_lowers_with_its_kernel(store, monkeypatch, platform, pack, calls):
    monkeypatch.setattr(cudnn_internals, "check_cudnn_version", lambda: 91_000)
    monkeypatch.setitem(fused.PLANNED, "cuDNN", fused.cudnn)
    rows = {"rows.layout": "doc_sentences", "rows.pack": pack, "speed.attention": "fused"}
    with compiling_for(platform):
        built = Built(store, "roberta/smoke", FUSABLE | CUBE | rows)
        traced = built.step.trace(built.placed_rows(), 1)
        text = traced.lower(lowering_platforms=({"gpu": "cuda"}.get(platform, platform),)).as_text()
    assert set(re.findall(r"__cudnn\$\w+|tpu_custom_call", text)) == calls
