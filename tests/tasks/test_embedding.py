"""The contrastive loss beside PyTorch's, on any mesh and with any accumulation."""

import functools

import jax
import numpy as np
import optax
import pytest

import jaxbert
from jaxbert.hardware.mesh import Mesh
from jaxbert.jobs.resolve import resolve
from jaxbert.jobs.task_job import TaskFiles
from jaxbert.tasks.embedding import Embedding, TextGroups
from jaxbert.tasks.examples import FileOptions
from jaxbert.training.stage import CompiledStage
from jaxbert.training.step import _collect, _deal
from tests import task_files
from tests.oracles import assert_same_gradients
from tests.releases import save_release
from tests.tiny import NO_DROPOUT

ROWS = 64


@pytest.fixture(scope="module")
def start(store, tmp_path_factory):
    """A model in both libraries, and 61 triples of distinct texts, so that the batch has rows of padding."""
    folder = tmp_path_factory.mktemp("embedding")
    theirs = save_release(folder / "model", "BertForMaskedLM", store.tokenizer, num_hidden_layers=1)
    texts = list(dict.fromkeys(" ".join(parts) for parts in task_files.sentences(2000, 0)))
    triples = [(f"{text}.", text, f"{text}!") for text in texts[: ROWS - 3]]
    return folder / "model", theirs, task_files.table(folder / "train.tsv", ["anchor", "positive", "negative"], triples)


def built(start, overrides):
    folder, _, train = start
    overrides = {"train.batch_size": ROWS, "train.buckets": 1} | overrides
    job = resolve(None, overrides, files=TaskFiles("embedding", train, train), init=folder)
    (stage,) = job.stages
    step = CompiledStage(stage, Mesh(job.config.mesh), job.config.speed).step
    batch = step.mesh.put_rows(functools.partial(stage.feed.batch, 0), ROWS)
    return job, step, job.starting_params(step.abstract_state.params), batch


def gradients(step, params, batch, accumulation):
    def compute(params, batch):
        with step.mesh.tracing():
            return step.gradients(params, batch, np.int32(0), accumulation=accumulation)

    grads, sums, counts, _ = jax.jit(compute)(params, batch)
    return jax.device_get(grads), float(sums["task_loss"] / counts["task_loss"])


@pytest.mark.parametrize(
    ("mesh", "accumulation"),
    [
        ({"mesh.data": 8}, 8),
        *(
            pytest.param(*case, marks=pytest.mark.grid)
            for case in (({"mesh.data": 1}, 1), ({"mesh.data": 8}, 1), ({"mesh.data": 1}, 8), ({"mesh.fsdp": 2}, 2))
        ),
    ],
)
def test_the_loss_and_its_gradient_are_pytorchs(start, store, mesh, accumulation):
    import torch

    job, step, params, batch = built(start, NO_DROPOUT | mesh)
    theirs, backend = start[1], store.tokenizer.backend
    theirs.zero_grad()
    vectors = [
        [theirs.bert(torch.tensor([backend.encode(text).ids])).last_hidden_state[0].mean(0) for text in row.texts]
        for row in job.train.examples.rows
    ]
    anchors, *others = (torch.nn.functional.normalize(torch.stack(column)) for column in zip(*vectors, strict=True))
    loss = torch.nn.functional.cross_entropy(20 * anchors @ torch.cat(others).T, torch.arange(len(anchors)))
    loss.backward()
    grads, found = gradients(step, params, batch, accumulation)
    assert found == pytest.approx(loss.item(), abs=1e-5)
    assert_same_gradients(theirs, grads, atol=2e-5)


@pytest.mark.grid
def test_both_passes_of_the_cache_use_the_same_dropout_masks(start):
    """The reference differentiates one pass, which keeps every micro-batch's activations."""
    _, step, params, batch = built(start, {"mesh.data": 4, "model.dropout": 0.3})
    objective, batch_here = step.objective, jax.device_get(batch)
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0), ~np.int32(0)), 2)

    def loss(params, keys):
        dealt = jax.tree.map(lambda rows: _deal(rows, 2), batch_here)
        vectors = jax.lax.map(lambda it: objective.represent(params, *it), (dealt, keys))
        return objective.compare(_collect(vectors), batch_here).sums["task_loss"] / (ROWS - 3)

    reference, found = jax.jit(jax.grad(loss)), gradients(step, params, batch, 2)[0]
    errors = [optax.tree.norm(optax.tree.sub(found, reference(params, it))) for it in (keys, keys[::-1])]
    assert errors[0] < 1e-4 * optax.tree.norm(found) < 1e-2 * errors[1]


def test_copies_and_siblings_are_no_negatives():
    # The first two share their anchor, the third has the first's positive as its negative, and the last has none.
    texts = np.array([[0, 1, 2], [0, 3, 4], [5, 6, 1], [7, 8, -1]])
    losses = Embedding().losses(np.zeros((4, 8)), TextGroups(None, None, texts, np.arange(4)))
    np.testing.assert_allclose(np.exp(losses), [5, 6, 7, 7], rtol=1e-5)


def test_labelled_pairs_are_never_all_taken_as_positives(tmp_path):
    rows = [("a", "b", "entailment"), ("a", "c", "contradiction"), ("d", "e", "entailment")]
    file = task_files.table(tmp_path / "nli.tsv", ["premise", "hypothesis", "label"], rows)
    found = Embedding().read(file, FileOptions(), True)
    assert [row.texts for row in found.rows] == [("a", "b"), ("d", "e")] and found.counts["other_pairs"] == 1
    task_files.table(file, ["sentence1", "sentence2", "score"], [("a", "b", 0), ("a", "c", 1)])
    with pytest.raises(jaxbert.UserError, match=r"task\.positive_label"):
        Embedding().read(file, FileOptions(), True)
    assert Embedding(positive_label="1").read(file, FileOptions(), True).rows[0].texts == ("a", "c")
