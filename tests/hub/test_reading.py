import json
import os
import re
import shutil

import flax.serialization
import jax
import ml_dtypes
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from flax.traverse_util import unflatten_dict

import jaxbert
from jaxbert import UserError
from jaxbert.runs.locating import open_tokenizer
from jaxbert.runs.weights import open_weights
from tests import corpora
from tests.releases import edit_config, edit_tensors, our_logits, save_release, tensors_in

TEXT = "Café ÄPFEL 苹果, the cat paints a lighthouse!"


@pytest.mark.parametrize(
    ("class_name", "kind", "options"),
    [
        ("BertForMaskedLM", "wordpiece", {"hidden_act": "gelu_new"}),
        ("RobertaForMaskedLM", "bpe", {"hidden_act": "relu", "layer_norm_eps": 1e-3}),
        ("XLMRobertaForMaskedLM", "unigram", {"pad_token_id": 0}),
        ("CamembertForMaskedLM", "unigram", {"pad_token_id": 0}),
        ("DistilBertForMaskedLM", "wordpiece", {}),
    ],
)
def test_logits_equal_pytorchs_on_padded_and_full_rows(stores, tmp_path, class_name, kind, options):
    model = save_release(tmp_path, class_name, stores[kind].tokenizer, shard_size="20KB", **options)
    assert (tmp_path / "model.safetensors.index.json").exists()
    weights = open_weights(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    length = weights.network.max_positions
    inputs = tokenizer([TEXT, TEXT * 20], truncation=True, max_length=length, padding=True, return_tensors="pt")
    assert inputs["input_ids"].shape[1] == length
    with torch.no_grad():
        np.testing.assert_allclose(our_logits(weights, inputs), model(**inputs).logits, atol=1e-4)


@pytest.fixture(scope="module")
def original(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    save_release(folder, "BertForPreTraining", store.tokenizer)
    return folder


@pytest.fixture
def release(original, tmp_path):
    return shutil.copytree(original, tmp_path / "release")


def renamed(rename):
    return lambda tensors: {rename(name): tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    "change",
    [
        renamed(lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")),
        renamed(lambda name: name.removeprefix("bert.")),
        renamed(lambda name: name.replace("bert.embeddings.word_embeddings", "cls.predictions.decoder")),
        renamed(lambda name: name.replace("predictions.bias", "predictions.decoder.bias")),
        lambda tensors: tensors | {"bert.embeddings.position_ids": np.arange(64)},
        lambda tensors: tensors | {"cls.predictions.decoder.bias": tensors["cls.predictions.bias"].copy()},
    ],
)
def test_the_ways_releases_name_their_tensors(original, release, change):
    edit_tensors(release, change)
    jax.tree.map(np.testing.assert_array_equal, open_weights(release).params, open_weights(original).params)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_read_as_float32(original, release, dtype):
    edit_tensors(release, lambda tensors: {name: tensor.astype(dtype) for name, tensor in tensors.items()})
    expected = jax.tree.map(lambda leaf: leaf.astype(dtype).astype(np.float32), open_weights(original).params)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), open_weights(release).params, expected)


def test_it_says_what_was_loaded_and_what_was_left(release, capsys):
    edit_tensors(release, renamed(lambda name: name.replace("cls.predictions.bias", "adapter.bias")))
    with pytest.raises(UserError, match="no masked-LM head"):
        jaxbert.fill_mask(release, "[MASK]")
    warning, loaded, unused = re.split("Loaded|Left unused", capsys.readouterr().err)
    assert "lacks cls.predictions.bias" in warning
    assert "encoder, pooler, sentence-pair head" in loaded and "masked-LM" not in loaded
    assert "adapter.bias" in unused and "cls.predictions.transform.dense.weight" in unused


@pytest.mark.parametrize("subfolder", ["", "0_Transformer"])
def test_a_sentence_transformers_folder(store, tmp_path, subfolder, capsys):
    model = save_release(tmp_path / subfolder, "BertModel", store.tokenizer)
    modules = [{"path": subfolder, "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    ours = jaxbert.load(tmp_path)
    expected = model(torch.tensor([ours.tokenizer.encode(TEXT).ids])).last_hidden_state[0].mean(0).detach()
    np.testing.assert_allclose(ours.embed(TEXT), expected, atol=1e-4)
    assert "by mean pooling" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "architecture, gpt2, is not supported"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type=relative_key is not supported"),
        ({"tie_word_embeddings": False}, "untied"),
        ({"architectures": 5}, "not in the usual form"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "silu"}, "silu is not supported"),
        ({"auto_map": {"AutoModel": "modeling.Mine"}}, "its own code, which is never run"),
        ({"num_hidden_layers": 3}, "lack 16 of the encoder's tensors: bert.encoder.layer.2"),
        ({"num_hidden_layers": 1}, "does not account for: bert.encoder.layer.1"),
        ({"intermediate_size": 50}, r"shape \(48,\), and config.json implies \(50,\)"),
        ({"vocab_size": 100}, "130 entries and its token table 100 rows"),
    ],
)
def test_what_cannot_be_computed_is_refused(release, config, message):
    edit_config(release, **config)
    with pytest.raises(UserError, match=message):
        open_weights(release)


def test_untied_and_truncated_weights_are_refused(release):
    table = tensors_in(release)["bert.embeddings.word_embeddings.weight"]
    edit_tensors(release, lambda tensors: tensors | {"cls.predictions.decoder.weight": table + 1})
    with pytest.raises(UserError, match="untied"):
        open_weights(release)
    weights = release / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"model.safetensors cannot be read"):
        open_weights(release)
    weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 17\n")
    with pytest.raises(UserError, match="git lfs pull"):
        open_weights(release)


@pytest.mark.parametrize("form", ["zip", "legacy", "shards", "bfloat16"])
def test_a_pytorch_model_bin(original, release, form):
    dtype = torch.bfloat16 if form == "bfloat16" else torch.float32
    state = transformers.BertForPreTraining.from_pretrained(original, dtype=dtype).state_dict()
    (release / "model.safetensors").unlink()
    files = {
        name: f"pytorch_model-{n % 2}.bin" if form == "shards" else "pytorch_model.bin" for n, name in enumerate(state)
    }
    for file in set(files.values()):
        part = {name: tensor for name, tensor in state.items() if files[name] == file}
        torch.save(part, release / file, _use_new_zipfile_serialization=form != "legacy")
    if form == "shards":
        (release / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    expected = jax.tree.map(lambda leaf: torch.tensor(leaf).to(dtype).float().numpy(), open_weights(original).params)
    jax.tree.map(np.testing.assert_array_equal, open_weights(release).params, expected)


def test_a_pickle_that_would_run_code_is_refused_and_not_run(release, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (release / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder()}, release / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"pickle.*never opened"):
        open_weights(release)
    assert not (tmp_path / "made").exists()


def test_a_flax_model_msgpack(original, release):
    tree = {}
    for prefix, module in transformers.BertForPreTraining.from_pretrained(original).named_modules():
        leaf = {torch.nn.Linear: "kernel", torch.nn.Embedding: "embedding", torch.nn.LayerNorm: "scale"}.get(
            type(module)
        )
        for name, tensor in module.named_parameters(recurse=False):
            name = leaf if name == "weight" else name
            if not prefix.endswith("decoder"):
                tree[f"{prefix}.{name}"] = tensor.detach().numpy().T if name == "kernel" else tensor.detach().numpy()
    (release / "model.safetensors").unlink()
    (release / "flax_model.msgpack").write_bytes(flax.serialization.to_bytes(unflatten_dict(tree, ".")))
    jax.tree.map(np.testing.assert_array_equal, open_weights(release).params, open_weights(original).params)


def test_electras_projection_is_left_unused_where_the_widths_are_equal(store, tmp_path, capsys):
    model = save_release(tmp_path, "ElectraForPreTraining", store.tokenizer, embedding_size=32)
    spare = {"weight": np.ones((32, 32), np.float32), "bias": np.ones(32, np.float32)}
    edit_tensors(tmp_path, lambda tensors: tensors | {f"electra.embeddings_project.{k}": v for k, v in spare.items()})
    inputs = {"input_ids": torch.tensor([[2, 9, 8, 3]])}
    np.testing.assert_allclose(
        our_logits(open_weights(tmp_path), inputs)[..., 0], model(**inputs)[0].detach(), atol=1e-4
    )
    assert "Left unused: electra.embeddings_project" in capsys.readouterr().err


def train_sentencepiece(file, **options):
    lines = [line for document in corpora.documents(40) for line in document]
    with file.open("wb") as writer:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=writer, vocab_size=66, minloglevel=2, num_threads=1, **options
        )


@pytest.mark.parametrize(
    ("model_type", "file", "options"),
    [
        (
            "albert",
            "spiece.model",
            {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": "[CLS],[SEP],[MASK]"},
        ),
        ("xlnet", "spiece.model", {"control_symbols": "<cls>,<sep>,<pad>,<mask>,<eod>,<eop>"}),
        ("xlm-roberta", "sentencepiece.bpe.model", {}),
        ("camembert", "sentencepiece.bpe.model", {}),
    ],
)
def test_a_sentencepiece_model_alone_gives_the_ids_of_transformers(tmp_path, model_type, file, options):
    train_sentencepiece(tmp_path / file, **options)
    with pytest.raises(UserError, match="set tokenizer_class"):
        open_tokenizer(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    ours, theirs = open_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    for texts in [(TEXT,), ("The  ``ｃat''\tbuys ", f"Her {theirs.mask_token} follows Äpfel.")]:
        encoding, expected = ours.backend.encode(*texts), theirs(*texts, return_token_type_ids=True)
        assert (encoding.ids, encoding.type_ids) == (expected["input_ids"], expected["token_type_ids"])
    assert (ours.size, ours.pad_id) == (len(theirs), theirs.pad_token_id)


def test_a_bpe_sentencepiece_model_gives_sentencepieces_own_pieces(tmp_path):
    train_sentencepiece(tmp_path / "sentencepiece.bpe.model", model_type="bpe")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "XLMRobertaTokenizer"}))
    (tmp_path / "vocab.txt").write_text("▁the\n▁cat\n", "utf-8")  # some releases list the pieces beside the model
    text = "Her grandmother misunderstands the lighthouses and seven oranges."
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "sentencepiece.bpe.model")).encode(text)
    assert open_tokenizer(tmp_path).backend.encode(text).ids == [0, *(id_ + 1 for id_ in expected), 2]


VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "\u2028", "cafe", "café", "##s", "苹", "果"]


@pytest.mark.parametrize(
    ("extra", "settings", "tokens"),
    [
        ([], {}, ["cafe", "##s", "苹", "果"]),
        (["Café"], {}, ["Café", "##s", "苹", "果"]),
        ([], {"do_lower_case": True, "strip_accents": False}, ["café", "##s", "苹", "果"]),
        ([], {"do_lower_case": False, "tokenize_chinese_chars": False}, ["[UNK]", "[UNK]"]),
    ],
)
def test_a_bare_vocab_txt(tmp_path, extra, settings, tokens):
    entries = VOCABULARY + extra
    (tmp_path / "vocab.txt").write_bytes(("\ufeff" + "\r\n".join(entries) + "\r\n").encode())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert open_tokenizer(tmp_path).backend.encode("Cafés 苹果").ids == [2, *map(entries.index, tokens), 3]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("wordpiece", {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "extra_special_tokens": ["[E1]"]}),
        ("bpe", {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}),
    ],
)
def test_a_home_trained_tokenizer_json_is_completed_as_transformers_completes_it(stores, tmp_path, kind, settings):
    description = stores[kind].tokenizer.description() | {"post_processor": None}
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXT, "The [E1] cat")["input_ids"]
    assert open_tokenizer(tmp_path).backend.encode(TEXT, "The [E1] cat").ids == expected


def test_added_tokens_and_a_bare_bpe_vocabulary(stores, tmp_path):
    tokenizer = stores["bpe"].tokenizer
    tokenizer.backend.model.save(str(tmp_path))
    assert open_tokenizer(tmp_path).gives_same_ids(tokenizer)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"zebra": tokenizer.size}))
    assert open_tokenizer(tmp_path).backend.encode("zebra").ids == [0, tokenizer.size, 2]


@pytest.mark.parametrize(
    ("entries", "message"), [([*VOCABULARY, "▁a", "▁b"], "SentencePiece"), (VOCABULARY[:4], r"mask \(\[MASK\]\)")]
)
def test_a_vocabulary_that_does_not_fit_is_refused(tmp_path, entries, message):
    (tmp_path / "vocab.txt").write_text("\n".join(entries), "utf-8")
    with pytest.raises(UserError, match=message):
        open_tokenizer(tmp_path)
