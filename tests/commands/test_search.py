"""Embedding models on their way in and out, beside sentence-transformers, and the commands that use them."""

import json
import os
import shutil

import numpy as np
import pytest

import jaxbert
from jaxbert.commands import embed
from jaxbert.scoring import retrieval
from tests import task_files
from tests.releases import random_release, save_release, write_folder

TEXTS = [" ".join(parts) + "." * (number % 4) for number, parts in enumerate(task_files.sentences(30, 0))]
HARD = [*TEXTS[:3], "", " ".join(TEXTS), "Her GRANDMOTHER [SEP] paints"]
ONE_DEVICE = {"mesh.data": 1}


@pytest.fixture(scope="module")
def encoder(store, tmp_path_factory):
    return write_folder(random_release("bert", store.tokenizer), tmp_path_factory.mktemp("encoder"))


@pytest.mark.grid
@pytest.mark.parametrize(
    ("pooling", "normalise"), [("mean", True), ("cls", False), ("max", True), ("lasttoken", False)]
)
def test_a_model_keeps_its_pooling_length_and_prompt_in_both_directions(encoder, tmp_path, pooling, normalise):
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer import modules

    steps = [modules.Transformer(str(encoder), max_seq_length=20), modules.Pooling(32, pooling), modules.Normalize()]
    prompts = {"prompts": {"query": "The cat ", "document": ""}, "default_prompt_name": "query"}
    theirs = st.SentenceTransformer(modules=steps[: 2 + normalise], **prompts)
    theirs.save(str(tmp_path / "theirs"))
    expected = theirs.encode(HARD)
    np.testing.assert_allclose(jaxbert.load(tmp_path / "theirs").embed(HARD), expected, atol=1e-4)
    jaxbert.export(tmp_path / "theirs", tmp_path / "ours")
    again = st.SentenceTransformer(str(tmp_path / "ours"))
    np.testing.assert_allclose(again.encode(HARD), expected, atol=1e-5)
    np.testing.assert_allclose(again.encode_document(HARD), theirs.encode_document(HARD), atol=1e-5)


def test_a_module_that_cannot_be_computed_is_not_passed_over(encoder, tmp_path, capsys):
    folder = shutil.copytree(encoder, tmp_path / "model")
    modules = [
        {"path": "", "type": f"sentence_transformers.models.{kind}"} for kind in ("Transformer", "Pooling", "Dense")
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(jaxbert.UserError, match="Transformer, Pooling, Dense"):
        jaxbert.evaluate(folder, task="similarity", dev=task_files.write(tmp_path, "regression", 4, 0))
    np.testing.assert_array_equal(jaxbert.load(folder).embed("The cat."), jaxbert.load(encoder).embed("The cat."))
    assert "gives the plain mean" in capsys.readouterr().err


@pytest.mark.grid
@pytest.mark.parametrize("class_name", ["BertModel", "XLNetModel", "ModernBertModel", "RobertaModel"])
def test_a_trained_embedder_learns_and_is_native_there(store, tmp_path, class_name):
    import sentence_transformers as st

    save_release(tmp_path / "start", class_name, store.tokenizer)
    train = task_files.write(tmp_path, "embedding", 300, 0)
    overrides = {
        "mesh.data": 2,
        "train.accumulation": 2,
        "train.epochs": 12,
        "train.seq_len": 32,
        "optimizer.learning_rate": 3e-3,
    }
    run = tmp_path / "run"
    result = jaxbert.finetune(tmp_path / "start", "embedding", train, train, run, overrides)
    assert result["mrr"] > 0.3 + jaxbert.evaluate(tmp_path / "start", task="embedding", dev=train)["mrr"]
    assert jaxbert.evaluate(f"{run}@best", dev=train)["mrr"] == pytest.approx(result["mrr"], abs=0.005)
    jaxbert.export(run, tmp_path / "out", verify=True)
    theirs = st.SentenceTransformer(str(tmp_path / "out"))
    np.testing.assert_allclose(theirs.encode(HARD), jaxbert.load(run).embed(HARD), atol=1e-4)
    assert jaxbert.report([run], tmp_path / "report.html") and "cosines" in (tmp_path / "report.html").read_text(
        "utf-8"
    )


def test_embed_streams_resumes_and_refuses_to_mix_or_overwrite(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(embed, "_TEXTS_AT_ONCE", 16)
    file, out = tmp_path / "texts.txt", tmp_path / "vectors.npy"
    file.write_bytes("\n".join(TEXTS[:20]).encode() + b"\n\xff\n")
    with pytest.raises(jaxbert.UserError, match="line 21"):
        jaxbert.embed(encoder, file, out)
    file.write_text("\n".join(TEXTS[1:]))
    with pytest.raises(jaxbert.UserError, match="from other texts"):
        jaxbert.embed(encoder, file, out)
    table = task_files.table(tmp_path / "texts.csv", ["id", "Text"], [*enumerate(TEXTS), ("", "")], ";")
    result = jaxbert.embed(encoder, table, out)
    assert (result["rows"], result["dimensions"], result["skipped_rows"]) == (30, 32, 1)
    np.testing.assert_allclose(np.load(out), jaxbert.load(encoder).embed(TEXTS), atol=1e-5)
    assert not list(tmp_path.glob("*.unfinished"))
    with pytest.raises(jaxbert.UserError, match="Nothing is overwritten"):
        jaxbert.embed(encoder, table, out)


def test_embed_joins_shards_and_titles_and_refuses_a_pipe(encoder, tmp_path):
    for number, title in enumerate(("The river.", "")):
        (tmp_path / f"part-{number}.jsonl").write_text(json.dumps({"title": title, "text": TEXTS[number]}))
    jaxbert.embed(encoder, tmp_path / "part-*.jsonl", tmp_path / "a.npy")
    expected = jaxbert.load(encoder).embed([f"The river. {TEXTS[0]}", TEXTS[1]])
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-5)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(jaxbert.UserError, match="is a pipe"):
        jaxbert.embed(encoder, tmp_path / "pipe", tmp_path / "b.npy")


def test_pairs_that_do_not_belong_together_are_left_out_or_warned_of(encoder, tmp_path, capsys):
    rows = [(TEXTS[number], TEXTS[number + 9], number < 3) for number in range(8)]
    known = task_files.table(tmp_path / "a.tsv", ["text1", "text2", "target"], rows)
    overrides = ["mesh.data=1", "task.positive_label=true"]
    assert jaxbert.evaluate(encoder, task="embedding", dev=known, overrides=overrides)["examples"] == 3
    unknown = task_files.table(tmp_path / "b.tsv", ["text1", "text2", "verdict"], rows)
    jaxbert.evaluate(encoder, task="embedding", dev=unknown, overrides=ONE_DEVICE)
    assert "verdict is not read" in capsys.readouterr().err


def test_a_query_does_not_find_itself_under_a_title(encoder, tmp_path):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq\td\t1\n")
    (tmp_path / "queries.jsonl").write_text(json.dumps(query := {"_id": "q", "text": " ".join(TEXTS[:3])}))
    documents = [query | {"title": "A"}, {"_id": "d", "text": "."}]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, documents)))
    assert jaxbert.evaluate(encoder, task="retrieval", dev=tmp_path, overrides=ONE_DEVICE)["ndcg_at_10"] == 1


def test_retrieval_and_similarity_agree_with_scikit_learn_and_scipy(encoder, tmp_path, monkeypatch):
    from scipy import stats
    from sklearn import metrics

    monkeypatch.setattr(retrieval, "_DOCUMENTS_AT_ONCE", 64)
    documents = list(dict.fromkeys(" ".join(parts) for parts in task_files.sentences(3000, 1)))[:128]
    grades = np.random.default_rng(0).choice(3, (4, len(documents)), p=[0.8, 0.1, 0.1])
    folder = task_files.beir(tmp_path / "set", TEXTS[:4], documents, grades)
    model = jaxbert.load(encoder)
    cosines = metrics.pairwise.cosine_similarity(model.embed(TEXTS[:4]), model.embed(documents))
    found = jaxbert.evaluate(encoder, task="retrieval", dev=folder, overrides=ONE_DEVICE)
    assert found["ndcg_at_10"] == pytest.approx(metrics.ndcg_score(grades, cosines, k=10))
    top = np.take_along_axis(grades, np.argsort(-cosines)[:, :100], axis=1)
    assert found["recall_at_100"] == pytest.approx(np.mean((top > 0).sum(1) / (grades > 0).sum(1)))
    rows = [(TEXTS[0], document, grade) for document, grade in zip(documents, grades[0], strict=True)]
    pairs = task_files.table(tmp_path / "sts.tsv", ["sentence1", "sentence2", "score"], rows)
    found = jaxbert.evaluate(encoder, task="similarity", dev=pairs, overrides=ONE_DEVICE)
    assert found["pearson"] == pytest.approx(stats.pearsonr(grades[0], cosines[0]).statistic, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_a_released_model_gives_its_librarys_embeddings(name):
    import sentence_transformers as st

    texts = [*HARD, "Café ÄPFEL 苹果", " ".join(TEXTS * 4)]
    np.testing.assert_allclose(jaxbert.load(name).embed(texts), st.SentenceTransformer(name).encode(texts), atol=1e-4)
