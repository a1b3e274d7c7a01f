import json
import shutil

import jax
import numpy as np
import pytest

import jaxbert
from jaxbert import UserError
from jaxbert.hardware.limits import explaining_out_of_memory
from jaxbert.runs.weights import open_weights
from jaxbert.storage import sole_writer
from jaxbert.training.metrics_log import read_metrics
from jaxbert.training.step import TrainStep
from tests import corpora
from tests.stopping import pretrain_until
from tests.tiny import NO_DROPOUT, TINY

AS_BERT_RUN = TINY | {"train.steps": 12, "checkpoint.every": 4}
CLOCK = ("tokens_per_second", "utilisation", "seconds")


def losses(run):
    return [{name: value for name, value in line.items() if name not in CLOCK} for line in read_metrics(run)]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.grid
def test_a_stopped_and_resumed_run_equals_an_unbroken_one_bit_for_bit(store, tmp_path, monkeypatch):
    # With dropout, across a change of length and the end of an epoch.
    phases = {"train.short_seq_len": 48, "train.seq_len": 64, "train.short_fraction": 0.8}
    overrides = TINY | phases | {"train.steps": 20, "checkpoint.every": 5}
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    jaxbert.pretrain("bert/smoke", store.path, unbroken, overrides)
    for step in (7, 17):
        pretrain_until(step, "bert/smoke", store.path, broken, overrides)
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"step": 18, "spl')
    jaxbert.pretrain("bert/smoke", store.path, broken, overrides)

    assert losses(broken) == losses(unbroken)
    training = [line for line in losses(broken) if line["split"] == "train"]
    assert [line["step"] for line in training] == list(range(1, 21))
    assert training[15]["epoch"] > 1
    jax.tree.map(np.testing.assert_array_equal, open_weights(broken).params, open_weights(unbroken).params)
    assert [open_weights(f"{broken}@{step}").trained_length for step in (15, 20)] == [48, 64]


@pytest.mark.grid
def test_short_rows_may_fill_the_batch_and_each_length_compiles_once(store, tmp_path, caplog):
    phases = {"train.short_seq_len": 24, "train.short_fraction": 0.5, "train.same_tokens_per_step": True}
    overrides = TINY | phases | {"train.steps": 6, "evaluation.every": 2, "rows.layout": "doc_words", "rows.pack": True}
    with jax.log_compiles():
        jaxbert.pretrain("roberta/smoke", store.path, tmp_path, overrides)
    compiled = [message.split()[1] for message in caplog.messages if message.startswith("Compiling")]
    assert (compiled.count("jit(_step)"), compiled.count("jit(score)")) == (2, 1)
    tokens = np.diff([0, *(line["tokens"] for line in read_metrics(tmp_path) if line["split"] == "train")])
    assert tokens.min() > 0.8 * 16 * 48 and tokens.max() <= 16 * 48


@pytest.mark.grid
def test_a_checkpoint_moves_to_another_mesh_folder_and_store_path(store, tmp_path, monkeypatch):
    overrides = TINY | NO_DROPOUT | {"checkpoint.every": 2}
    jaxbert.pretrain("roberta/smoke", store.path, tmp_path / "plain", overrides)
    cube = {"mesh.data": 2, "mesh.fsdp": 2, "mesh.tensor": 2}
    pretrain_until(3, "roberta/smoke", store.path, tmp_path / "cube", overrides | cube)
    monkeypatch.chdir(tmp_path)
    shutil.move("cube", "moved")
    shutil.copytree(store.path, "data")
    scores = [jaxbert.evaluate(run, "data", {"mesh.data": 1})["loss"] for run in ("moved", "plain@2")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    jaxbert.pretrain("roberta/smoke", "data", "moved", overrides | {"mesh.fsdp": 2, "train.accumulation": 2})
    found, expected = ([line["loss"] for line in read_metrics(tmp_path / run)] for run in ("moved", "plain"))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.grid
def test_a_short_run_learns_context_and_keeps_the_position_table(stores, tmp_path):
    overrides = (
        TINY | NO_DROPOUT | {"train.steps": 300, "train.log_every": 100, "model.hidden_size": 64, "train.seq_len": 24}
    )
    options = {"optimizer.learning_rate": 5e-3, "objective.frequency_bias": True, "checkpoint.every": 150}
    jaxbert.pretrain("roberta/smoke", stores["unigram"].path, tmp_path, overrides | options)
    scores = jaxbert.evaluate(tmp_path, stores["unigram"].path, {"mesh.data": 1})
    assert scores["masked_loss"] < scores["unigram_loss"] - 1
    halfway, last = (open_weights(f"{tmp_path}@{step}").params["encoder"]["embeddings"] for step in (150, 300))
    np.testing.assert_array_equal(halfway["positions"], last["positions"])


def test_the_run_folder_holds_what_it_promises(bert_run, store):
    assert json.loads((bert_run / "run.json").read_text())["format"] == 1
    assert any((bert_run / "tensorboard").glob("events.*"))
    assert jaxbert.configs(bert_run / "config.yaml")["model"]["vocab_size"] == store.tokenizer.size
    lines = read_metrics(bert_run)
    assert [line["step"] for line in lines if line["split"] == "heldout"] == [0, 4, 8, 12]
    assert len({line["unigram_loss"] for line in lines if line["split"] == "heldout"}) == 1  # fixed masks
    for line in lines:
        assert line["loss"] == pytest.approx(line["mlm_loss"] + line["pair_loss"])
    first = lines[1]
    rows = jaxbert.inspect("bert/smoke", store.path, AS_BERT_RUN, rows=16, step=1)
    assert first["tokens"] == sum(len(example["tokens"]) for row in rows for example in row) < 16 * 48
    assert first["tokens_per_second"] == pytest.approx(first["tokens"] / first["seconds"])


def test_running_out_of_memory_names_what_helps():
    with pytest.raises(UserError, match=r"train.accumulation=8"), explaining_out_of_memory(accumulation=2):
        jax.jit(lambda x: jax.numpy.broadcast_to(x, (2**46,)))(1.0).block_until_ready()


def test_running_a_finished_run_again_changes_nothing(bert_run, store):
    before = snapshot(bert_run)
    assert jaxbert.pretrain("bert/smoke", store.path, bert_run, AS_BERT_RUN)["train"]["step"] == 12
    assert snapshot(bert_run) == before


class TestRefusals:
    @pytest.fixture(autouse=True)
    def before_compiling(self, bert_run, monkeypatch):
        monkeypatch.setattr(TrainStep, "initial_state", None)
        monkeypatch.setattr(TrainStep, "compile", None)

    @pytest.mark.parametrize(
        ("overrides", "message"),
        [
            ({"train.stesp": 5}, r"Unknown key train.stesp. Did you mean train.steps\?"),
            ({"train.batch_size": 12, "mesh.data": 8}, "multiple of 8, such as 8 or 16"),
            ({"train.accumulation": 5}, "such as 15 or 20"),
            ({"mesh.fsdp": 16}, "needs 16 devices, and JAX finds 8"),
            ({"train.seq_len": 65}, "65 tokens, and the model takes 64"),
            ({"model.vocab_size": 100}, "model.vocab_size=100, but .* has 130 entries"),
            ({"model.num_segments": 1}, "has 2 segments"),
            ({"model.num_heads": 5}, "does not divide"),
            ({"rows.layout": "doc_sentences"}, "objective.name=masked_lm"),
        ],
    )
    def test_bad_settings(self, store, tmp_path, overrides, message):
        if any(key.startswith("mesh.") for key in overrides) and jax.device_count() != 8:
            pytest.skip("The message is that of eight devices.")
        with pytest.raises(UserError, match=message):
            jaxbert.pretrain("bert/smoke", store.path, tmp_path / "run", TINY | overrides)
        assert not (tmp_path / "run").exists()

    @pytest.mark.parametrize(
        ("separator", "counts"), [("\n\n", r"(\d+) sentences in \1 documents"), ("\n", "200 sentences in 1 documents")]
    )
    def test_a_corpus_that_gives_no_pairs(self, store, tmp_path, separator, counts):
        (tmp_path / "a.txt").write_text(separator.join(f"The cat buys {'a' * n}." for n in range(200)))
        jaxbert.prepare(tmp_path / "a.txt", tmp_path / "data", tokenizer=store.path)
        with pytest.raises(UserError, match=f"{counts}.*objective.name=masked_lm rows.layout=full_sentences"):
            jaxbert.pretrain("bert/smoke", tmp_path / "data", tmp_path / "run", TINY)
        assert jaxbert.inspect(
            "bert/smoke", tmp_path / "data", ["objective.name=masked_lm", "rows.layout=full_sentences"]
        )

    def test_a_run_of_another_config_tokenizer_or_corpus(self, bert_run, stores, tmp_path):
        other_text = corpora.write(tmp_path / "a.txt", corpora.documents(120, seed=1))
        jaxbert.prepare(other_text, tmp_path / "data", tokenizer=bert_run)
        before = snapshot(bert_run)
        for data, change, message in [
            (stores["wordpiece"].path, {"train.seed": 1}, "train.seed was 0 and is now 1"),
            (stores["wordpiece"].path, {"train.steps": 13}, "train.steps was 12 and is now 13"),
            (stores["bpe"].path, {}, "another tokenizer"),
            (tmp_path / "data", {}, "other data"),
        ]:
            with pytest.raises(UserError, match=message):
                jaxbert.pretrain("bert/smoke", data, bert_run, AS_BERT_RUN | change)
        assert snapshot(bert_run) == before

    def test_an_edited_copy_of_the_config(self, bert_run, store, tmp_path):
        config = shutil.copytree(bert_run, tmp_path / "run") / "config.yaml"
        config.write_text(config.read_text().replace("num_heads: 2", "num_heads: 4"))
        with pytest.raises(UserError, match="num_heads was 2 and is now 4"):
            jaxbert.pretrain(config, store.path, config.parent)

    def test_another_programs_run_folder(self, store, tmp_path):
        (tmp_path / "run.json").write_text('{"format": 1}')
        with pytest.raises(UserError, match="not written by jaxbert"):
            jaxbert.pretrain("bert/smoke", store.path, tmp_path, TINY)
        assert [path.read_text() for path in tmp_path.iterdir()] == ['{"format": 1}']

    def test_a_folder_that_is_not_a_run_or_is_in_use(self, store, tmp_path):
        with pytest.raises(UserError, match="not empty"):
            jaxbert.pretrain("bert/smoke", store.path, store.path, TINY)
        with sole_writer(tmp_path), pytest.raises(UserError, match="Another process"):
            jaxbert.pretrain("bert/smoke", store.path, tmp_path, TINY)
        with pytest.raises(UserError, match="URL"):
            jaxbert.pretrain("bert/smoke", store.path, "s3://bucket/run", TINY)
