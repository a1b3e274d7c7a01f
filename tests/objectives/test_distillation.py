"""Each term beside a computation in PyTorch, on `transformers` models that hold the same weights."""

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

from jaxbert.data.rows import NO_ROW
from jaxbert.hub.release import Release
from jaxbert.hub.writing import write_release
from jaxbert.jobs.resolve import resolve
from jaxbert.runs.weights import open_weights
from jaxbert.systems.bert.distilbert import DistilBertObjectiveConfig
from jaxbert.systems.bert.model import BertConfig
from jaxbert.systems.tinybert.objective import TinyBertConfig
from jaxbert.tasks import TASKS
from jaxbert.tasks.features import TaskBatch
from jaxbert.training.tally import Tally
from tests.building import random_params
from tests.oracles import dense_labels, longs
from tests.releases import save_release

BATCH = {"train.seq_len": 48, "train.batch_size": 8}


@pytest.fixture(scope="module")
def teacher(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    save_release(folder, "BertForMaskedLM", store.tokenizer, num_hidden_layers=5)
    return folder


class Pair:
    """A random student, its teacher, and a batch that has padding."""

    def __init__(self, store, teacher, recipe, overrides=None):
        self.job = resolve(recipe, BATCH | (overrides or {}), data=store, teacher=teacher)
        self.config, feed = self.job.config, self.job.stages[0].feed
        self.objective = self.job.objective(self.config.speed)
        self.rows, self.index = feed.batch(0, np.arange(8)), feed.rows_by_phase[0]
        self.params = random_params(self.objective)
        assert not self.rows.example_numbers.all()

    def scores(self, rows=None):
        def score(params, rows):
            inputs, counts = self.objective.corrupt(rows)
            return self.objective.loss(params, inputs, None, None).sums, counts

        params = self.params | {"teacher": self.job.teacher.params}
        return self.objective.metrics(Tally([jax.jit(score)(params, self.rows if rows is None else rows)]))

    def in_pytorch(self, teacher, folder):
        """The student's and the teacher's outputs, and the labels."""
        params = {part: tree for part, tree in self.params.items() if part != "projections"}
        write_release(Release(self.config.model, params, self.job.teacher.tokenizer, 48), folder)
        masked = jax.device_get(jax.jit(self.objective.corrupt)(self.rows)[0].masked)
        inputs = longs(
            input_ids=masked.input_ids, attention_mask=self.rows.example_numbers, token_type_ids=self.rows.segment_ids
        )
        models = [
            transformers.AutoModelForMaskedLM.from_pretrained(path).requires_grad_(False) for path in (folder, teacher)
        ]
        return (
            models,
            [model(**inputs, output_hidden_states=True) for model in models],
            torch.tensor(dense_labels(masked)),
        )


def test_tinyberts_terms(store, teacher, tmp_path):
    options = {"objective.logits_weight": 0.5, "objective.temperature": 3, "model.hidden_size": 23}
    pair = Pair(store, teacher, "tinybert/smoke", options)
    assert pair.config.model.hidden_size == 24
    models, (ours, theirs), labels = pair.in_pytorch(teacher, tmp_path)
    real = torch.tensor(pair.rows.example_numbers > 0)

    def states(name, layer, taught_by):
        kernel, bias = (torch.tensor(pair.params["projections"][name][key]) for key in ("kernel", "bias"))
        return F.mse_loss((ours.hidden_states[layer] @ kernel + bias)[real], theirs.hidden_states[taught_by][real])

    def scores(model, output, layer):
        attention, x = model.bert.encoder.layer[layer - 1].attention.self, output.hidden_states[layer - 1]
        query, key = (linear(x).unflatten(-1, (2, -1)).transpose(1, 2) for linear in (attention.query, attention.key))
        return (query @ key.mT / query.shape[-1] ** 0.5).permute(0, 2, 3, 1)[real[:, :, None] & real[:, None]]

    layers = [(1, 3), (2, 5)]
    expected = {
        "embedding_loss": states("embedding", 0, 0),
        "hidden_loss": sum(states("hidden", *both) for both in layers),
        "attention_loss": sum(F.mse_loss(scores(models[0], ours, m), scores(models[1], theirs, n)) for m, n in layers),
        "logits_loss": F.cross_entropy(ours.logits[labels >= 0] / 3, (theirs.logits[labels >= 0] / 3).softmax(-1)),
    }
    expected["loss"] = sum(expected.values()) - 0.5 * expected["logits_loss"]
    found = pair.scores()
    assert {name: found[name] for name in expected} == pytest.approx(
        {k: v.item() for k, v in expected.items()}, rel=1e-4
    )


def test_distilberts_terms(store, teacher, tmp_path):
    pair = Pair(store, teacher, "distilbert/smoke", {"model.num_layers": 2})
    models, (ours, theirs), labels = pair.in_pytorch(teacher, tmp_path)
    assert isinstance(models[0], transformers.DistilBertForMaskedLM)
    real = torch.tensor(pair.rows.example_numbers > 0)
    student, guide = ((output.logits[real] / 2).log_softmax(-1) for output in (ours, theirs))
    states = [output.hidden_states[-1][real] for output in (ours, theirs)]
    expected = {
        "distillation_loss": 4 * F.kl_div(student, guide, reduction="batchmean", log_target=True).item(),
        "mlm_loss": F.cross_entropy(ours.logits.flatten(0, 1), labels.flatten()).item(),
        "cosine_loss": F.cosine_embedding_loss(*states, torch.ones(len(states[0]))).item(),
    }
    expected["loss"] = np.dot([5, 2, 1], list(expected.values()))
    found = pair.scores()
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("recipe", ["tinybert/smoke", "distilbert/smoke"])
def test_padding_changes_nothing(store, teacher, recipe):
    pair = Pair(store, teacher, recipe)
    rows = pair.index.build(np.array([0, 1, 2]), np.zeros(3, int))
    more = pair.index.build(np.array([0, NO_ROW, 1, 2]), np.zeros(4, int))
    longer = {name: np.pad(getattr(more, name), [(0, 0), (0, 9)]) for name in more._fields[:5]}
    assert pair.scores(more._replace(**longer)) == pytest.approx(pair.scores(rows), rel=1e-5)


@pytest.mark.parametrize("name", ["classification", "regression", "tagging", "squad"])
def test_losses_on_the_teachers_predictions(name):
    rng, task = np.random.default_rng(0), TASKS[name](**{"scale": (10, 4)} if name == "regression" else {})
    shape = {"classification": (1, 3), "regression": (1, 1), "tagging": (1, 6, 3), "squad": (1, 6, 2)}[name]
    logits, guide = rng.normal(0, 3, (2, *shape)).astype(np.float32)
    found = task.soft_losses(logits, guide, TaskBatch(None, np.arange(6)[None] < 4, None, None, None), 2.0)[0]
    ours, theirs = torch.tensor(logits[0]), torch.tensor(guide[0])
    if name == "regression":
        expected = F.mse_loss(ours, (theirs - 10) / 4)
    elif name == "squad":
        expected = F.cross_entropy(ours[:4].T / 2, (theirs[:4].T / 2).softmax(-1))
    else:
        expected = F.cross_entropy(ours / 2, (theirs / 2).softmax(-1), reduction="none")
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"), [(12, 4, "3, 6, 9, 12"), (4, 2, "2, 4"), (5, 2, "3, 5"), (2, 3, "1, 2, 2")]
)
def test_the_layer_map(theirs, ours, expected):
    matching = TinyBertConfig().matching(BertConfig(num_layers=ours), BertConfig(num_layers=theirs), None)
    assert ", ".join(map(str, matching.layer_map)) == expected


def test_distilbert_starts_from_the_released_models_layers(teacher):
    config, weights = DistilBertObjectiveConfig(), open_weights(teacher)
    assert config.describe(BertConfig(num_layers=6), BertConfig()).endswith("1, 3, 5, 8, 10, 12.")
    student = weights.network.model_copy(update={"num_layers": 3, "num_segments": 0})
    found = config.inherited(student, weights)["encoder"]
    stacks = [encoder["layers"]["mlp_in"]["kernel"] for encoder in (found, weights.params["encoder"])]
    np.testing.assert_array_equal(stacks[0], stacks[1][[0, 2, 4]])
    assert "segments" not in found["embeddings"]
