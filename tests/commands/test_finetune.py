import pytest
import transformers

import jaxbert
from jaxbert import UserError
from jaxbert.config.task_config import finetune_config
from jaxbert.hub.architectures import ARCHITECTURES
from jaxbert.runs.weights import open_weights
from jaxbert.training.metrics_log import read_metrics
from jaxbert.training.step import TrainStep
from tests import task_files
from tests.releases import save_release
from tests.stopping import stopping_after
from tests.tiny import CUBE, NO_DROPOUT

ONE = {"mesh.data": 1}
LEARN = (
    ONE
    | NO_DROPOUT
    | {"train.batch_size": 16, "train.epochs": 16, "checkpoint.every": 128, "optimizer.learning_rate": 3e-3}
)
SHORT = ONE | {"train.batch_size": 8, "train.steps": 6, "checkpoint.every": 3, "train.log_every": 1}
HEADLINES = {"classification": "accuracy", "regression": "pearson", "tagging": "f1", "squad": "f1"}


def files(folder, task, count=256):
    return task_files.write(folder, task, count, 0), task_files.write(folder, task, 45, 1)


def assert_scores_again_and_exports(result, task, dev, folder, class_name):
    best, metric = result["runs"][0]["model"], HEADLINES[task]
    assert jaxbert.export(best, folder, verify=True)["class"] == class_name
    again = jaxbert.evaluate(folder, task=task, dev=dev, overrides=ONE | {"train.batch_size": 7})
    assert (again["examples"], again[metric]) == (45, pytest.approx(result[metric], abs=1e-3))
    return again


@pytest.mark.grid
@pytest.mark.parametrize("task", task_files.KINDS)
def test_each_kind_of_task_is_learned_scored_again_exported_and_predicted(bert_run, tmp_path, task):
    train, dev = files(tmp_path, task)
    result = jaxbert.finetune(bert_run, task, train, dev, tmp_path / "run", LEARN)
    assert result[HEADLINES[task]] > 0.9 and not result["runs"][0]["failed"]
    again = assert_scores_again_and_exports(result, task, dev, tmp_path / "export", f"BertFor{task_files.KINDS[task]}")
    predictions = jaxbert.predict(tmp_path / "export", dev, ONE)
    assert len(predictions) == 45 and [p["row"] for p in predictions] == sorted({p["row"] for p in predictions})

    model = jaxbert.load(tmp_path / "export")
    if task == "classification":
        (theirs,) = transformers.pipeline("text-classification", str(tmp_path / "export"))("The cat paints Äpfel")
        assert model.predict("The cat paints Äpfel") == pytest.approx(theirs, abs=1e-4) and theirs["label"] == "keen"
    elif task == "regression":
        assert model.predict([("The cat", "buys Äpfel")]) == [{"value": pytest.approx(256_000, abs=1000)}]
        rounded = jaxbert.evaluate(tmp_path / "export", dev=dev, overrides=ONE | {"speed.dtype": "bfloat16"})
        assert rounded["rmse"] == pytest.approx(again["rmse"], abs=20)
    elif task == "tagging":
        assert model.predict("The cat buys Äpfel")["entities"] == [
            {"type": "WHO", "start": 0, "end": 2},
            {"type": "WHAT", "start": 3, "end": 4},
        ]
    else:
        assert again["no_answer_threshold"] == result["no_answer_threshold"]
        found = model.predict([("The cat!", "The cat paints Äpfel."), ("The cat!", "The cat watches Äpfel.")])
        assert [(p["answer"], p["start"]) for p in found] == [("paints", 8), ("", None)]


@pytest.mark.slow
@pytest.mark.parametrize("task", task_files.KINDS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_goes_through_every_kind_of_task(stores, tmp_path, architecture, task):
    family = ARCHITECTURES[architecture]
    save_release(tmp_path / "model", f"{family.class_name}Model", stores["unigram"].tokenizer)
    train, dev = files(tmp_path, task)
    result = jaxbert.finetune(tmp_path / "model", task, train, dev, tmp_path / "run", LEARN | {"model.dropout": 0.02})
    first, *_, last = (line["loss"] for line in read_metrics(tmp_path / "run") if line["split"] == "train")
    assert last < 0.8 * first
    assert_scores_again_and_exports(result, task, dev, tmp_path / "export", family.task_class(task_files.KINDS[task]))


@pytest.mark.grid
@pytest.mark.parametrize(
    "task", ["tagging", *(pytest.param(t, marks=pytest.mark.slow) for t in ("classification", "regression", "squad"))]
)
def test_one_curve_on_any_mesh_through_a_resume(bert_run, tmp_path, task):
    arguments = bert_run, task, *files(tmp_path, task, 29)
    jaxbert.finetune(*arguments, tmp_path / "plain", SHORT | NO_DROPOUT)
    split = SHORT | NO_DROPOUT | CUBE | {"train.accumulation": 2}
    with stopping_after(4):
        jaxbert.finetune(*arguments, tmp_path / "cube", split)
    jaxbert.finetune(*arguments, tmp_path / "cube", split)
    plain, cube = ([line["loss"] for line in read_metrics(tmp_path / run)] for run in ("plain", "cube"))
    assert len(plain) == 8 and cube == pytest.approx(plain, abs=1e-4)


@pytest.mark.xdist_group("finetuned")
@pytest.mark.grid
class TestOneRun:
    @pytest.fixture(scope="class")
    @staticmethod
    def arguments(bert_run, tmp_path_factory):
        folder = tmp_path_factory.mktemp("finetuned")
        return bert_run, "classification", *files(folder, "classification", 40), folder / "run"

    @pytest.fixture(scope="class")
    @staticmethod
    def result(arguments):
        return jaxbert.finetune(*arguments, SHORT | {"optimizer.learning_rate": 1e-7}, seeds=3)

    def test_seeds_are_each_reported_with_the_median_and_spread(self, result):
        losses, scores = ([run[name] for run in result["runs"]] for name in ("loss", "accuracy"))
        assert len(set(losses)) == 3 and [run["seed"] for run in result["runs"]] == [0, 1, 2]
        assert (result["accuracy"], result["spread"]) == (sorted(scores)[1], {"accuracy": max(scores) - min(scores)})
        assert all(run["failed"] == (run["predicted_classes"] == 1) for run in result["runs"])
        assert any(run["failed"] for run in result["runs"])

    def test_the_same_command_trains_nothing_again_and_another_is_refused(self, arguments, result, monkeypatch):
        monkeypatch.setattr(TrainStep, "compile", None)
        overrides = SHORT | {"optimizer.learning_rate": 1e-7}
        assert jaxbert.finetune(*arguments, overrides, seeds=3) == result
        with pytest.raises(UserError, match=r"learning_rate was 1e-07"):
            jaxbert.finetune(*arguments, SHORT)
        with pytest.raises(UserError, match="other data"):
            jaxbert.finetune(*arguments[:3], arguments[2], arguments[4], overrides)
        with pytest.raises(UserError, match="holds a run of `jaxbert pretrain`"):
            jaxbert.finetune(*arguments[:4], arguments[0], overrides)

    def test_13_rows_give_13_answers_in_order_at_any_batch_size_or_mesh(self, arguments, result, tmp_path):
        texts = [" ".join(parts) * (1 + n % 3) for n, parts in enumerate(task_files.sentences(12, 5))] + ['"The cat']
        path = task_files.table(tmp_path / "a.tsv", ["id", "text"], [(f"r{n}", text) for n, text in enumerate(texts)])
        expected = [jaxbert.load(arguments[4]).predict(texts[-1])]
        for overrides in (ONE | {"train.batch_size": 1}, ONE | {"train.batch_size": 8}, CUBE | {"train.batch_size": 5}):
            found = jaxbert.predict(arguments[4], path, overrides)
            assert [(p["id"], p["row"]) for p in found] == [(f"r{n}", n + 2) for n in range(13)]
            assert [p["score"] for p in found[-len(expected) :]] == pytest.approx(
                [p["score"] for p in expected], abs=1e-6
            )
            expected = found
        assert len({round(p["score"], 6) for p in found}) > 6

    def test_mistakes(self, arguments, result, tmp_path):
        model, _, train, dev, run = arguments
        unseen = task_files.table(tmp_path / "dev.tsv", ["text", "label"], [("a", "Calm"), ("b", "0")])
        pair = task_files.table(tmp_path / "pair.tsv", ["text_a", "text_b"], [("a", "b")])
        for call, message in [
            (
                lambda: jaxbert.finetune(model, "classification", train, unseen, tmp_path / "run"),
                "dev.tsv, line 3: the label '0'",
            ),
            (
                lambda: jaxbert.finetune(model, "clasification", train, dev, tmp_path / "run"),
                "Did you mean classification",
            ),
            (
                lambda: jaxbert.finetune(model, "classification", train, dev, tmp_path / "run", ["train.seq_len=65"]),
                "takes 64",
            ),
            (
                lambda: jaxbert.finetune(model, "classification", train, dev, tmp_path / "run", ["model.num_layers=1"]),
                "comes from the MODEL",
            ),
            (lambda: jaxbert.evaluate(run, task="tagging", dev=dev), "fine-tuned for classification"),
            (lambda: jaxbert.evaluate(run, task="classification"), "--dev FILE"),
            (lambda: jaxbert.predict(model, dev), "no fine-tuned head"),
            (lambda: jaxbert.predict(run, pair), "the task reads text"),
        ]:
            with pytest.raises(UserError, match=message):
                call()
        assert not (tmp_path / "run").exists()


@pytest.mark.grid
def test_the_best_checkpoint_is_the_best_on_the_dev_set_and_not_the_last(bert_run, tmp_path):
    train, dev = files(tmp_path, "classification")
    dev.write_text(
        dev.read_text().replace("keen", "X").replace("calm", "keen").replace("odd", "calm").replace("X", "odd")
    )
    result = jaxbert.finetune(
        bert_run, "classification", train, dev, tmp_path / "run", LEARN | {"checkpoint.every": 32}
    )
    scores = {line["step"]: line["accuracy"] for line in read_metrics(tmp_path / "run") if line["split"] == "heldout"}
    assert result["accuracy"] == max(scores.values()) == scores[open_weights(f"{tmp_path}/run@best").step] > scores[256]


def test_a_hub_models_outputs_may_be_numbered_or_named_by_the_file(store, tmp_path):
    save_release(tmp_path / "in", "BertForSequenceClassification", store.tokenizer, id2label={0: "SAD", 1: "GLAD"})
    texts = [" ".join(parts) for parts in task_files.sentences(9, 0)]
    labels = [found["label"] for found in transformers.pipeline("text-classification", str(tmp_path / "in"))(texts)]
    for names, overrides in [("01", {}), (["sad", "glad"], {}), ("ba", {"task.labels": ["b", "a"]})]:
        rows = [(text, names[label == "GLAD"]) for text, label in zip(texts, labels, strict=True)]
        dev = task_files.table(tmp_path / "dev.tsv", ["sentence", "label"], rows)
        assert jaxbert.evaluate(tmp_path / "in", task="sst2", dev=dev, overrides=ONE | overrides)["accuracy"] == 1
    with pytest.raises(UserError, match=r"line 2: the label '.' .*task.labels"):
        jaxbert.evaluate(tmp_path / "in", task="classification", dev=dev)


def test_a_family_has_its_own_settings_fitted_to_the_model(store, tmp_path):
    for width, rate, epochs in [(384, 2e-4, 10), (256, 3e-4, 4)]:  # the paper's with a fitted rate, and a small model's
        save_release(tmp_path / str(width), "ElectraModel", store.tokenizer, hidden_size=width)
        config = finetune_config(open_weights(tmp_path / str(width)), "rte", ())
        found = config.optimizer.learning_rate, config.optimizer.layer_decay, config.train.epochs, config.train.seq_len
        assert found == (rate, 0.8, epochs, 64)


def test_a_small_model_gets_no_more_dropout_than_it_was_pretrained_with(store, tmp_path):
    def dropout(width, overrides=(), **edition):
        rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.3}
        save_release(tmp_path / str(width), "BertModel", store.tokenizer, hidden_size=width, **rates)
        network = finetune_config(open_weights(tmp_path / str(width)), "stsb", overrides, **edition).model
        return network.dropout, network.attention_dropout

    assert dropout(32) == (0, 0.1)
    assert dropout(32, ["model.dropout=0.2"]) == (0.2, 0.1)
    assert dropout(384) == dropout(32, edition=1) == (0.1, 0.1)


@pytest.mark.slow
def test_glue_gives_a_row_for_each_checkpoint_and_resumes(bert_run, tmp_path, monkeypatch):
    rows = [(" ".join(parts), parts[2], n) for n, parts in enumerate(task_files.sentences(24, 0))]
    for folder in ("SST-2", "MNLI"):
        (tmp_path / folder).mkdir()
    for name in ("train", "dev"):
        task_files.table(tmp_path / f"SST-2/{name}.tsv", ["sentence", "label"], [(a, n % 2) for a, _, n in rows])
    for name, label in [("train", "neutral"), ("dev_matched", "neutral"), ("dev_mismatched", "entailment")]:
        task_files.table(
            tmp_path / f"MNLI/{name}.tsv", ["sentence1", "sentence2", "gold_label"], [(a, b, label) for a, b, _ in rows]
        )
    arguments = [f"{bert_run}@8", bert_run], tmp_path, tmp_path / "out", SHORT | {"checkpoint.every": 6}
    table = jaxbert.glue(*arguments)
    assert [row["model"] for row in table] == [f"{bert_run}@8", f"{bert_run}@12"]
    assert table[0]["tasks"]["mnli"]["by_dev_file"] == {"dev_matched.tsv": 1, "dev_mismatched.tsv": 0}
    assert table[0]["mean"] == pytest.approx((0.5 + table[0]["tasks"]["sst2"]["accuracy"]) / 2)
    monkeypatch.setattr(TrainStep, "compile", None)
    assert jaxbert.glue(*arguments) == table


@pytest.mark.grid
def test_a_recipe_file_a_profile_lost_text_leaks_and_labels_far_from_zero(bert_run, tmp_path, capsys):
    rows = [(f"The cat {verb} ☃☃", 1.7e9 + n % 5) for n, (_, verb, _) in enumerate(task_files.sentences(16, 0))]
    file = task_files.table(tmp_path / "a.tsv", ["text", "score"], rows)
    (tmp_path / "mine.yaml").write_text("train: {steps: 2, batch_size: 8}\nmesh: {data: 1}")
    run = tmp_path / "run"
    result = jaxbert.finetune(bert_run, "regression", file, file, run, config=tmp_path / "mine.yaml", profile=True)
    lost = 2 * len(rows) / sum(len(text.replace(" ", "")) for text, _ in rows)
    assert list(result)[:2] == ["lost_share", "tokens_per_word"] and result["lost_share"] == pytest.approx(lost)
    assert (result["leaked_examples"], result["runs"][0]["step"]) == (16, 2) and any((run / "profile").iterdir())

    again = jaxbert.evaluate(run, dev=file, overrides=ONE)
    assert (again["rmse"], again["lost_share"]) == pytest.approx((result["rmse"], lost), rel=1e-4) and again["rmse"] < 2
    jaxbert.export(run, tmp_path / "export")
    assert "rounded to multiples of 128" in " ".join(capsys.readouterr().err.split())
    assert jaxbert.load(tmp_path / "export").predict("The cat")["value"] == pytest.approx(1.7e9, abs=128)
