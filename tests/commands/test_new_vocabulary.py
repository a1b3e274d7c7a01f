"""Moving a trained model to another tokenizer."""

import itertools

import numpy as np
import pytest

import jaxbert
from jaxbert.runs.weights import open_weights
from jaxbert.text.tokenizers.other_vocabulary import old_pieces
from tests.releases import random_release, write_folder
from tests.tiny import TINY


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(["wordpiece", "bpe", "unigram"], 2)))
def test_the_old_pieces_spell_each_new_token(stores, old, new):
    old, new = stores[old].tokenizer, stores[new].tokenizer
    pieces = old_pieces(old, new)
    assert (pieces[new.mask_id], pieces[new.pad_id], pieces[new.cls_id]) == ([old.mask_id], [old.pad_id], [old.cls_id])
    for id_ in new.backend.encode("Her grandmother paints the lighthouse", add_special_tokens=False).ids:
        spelled = old.backend.decode(pieces[id_]), new.backend.decode([id_])
        assert len({text.replace("##", "").strip() for text in spelled}) == 1


@pytest.mark.grid
@pytest.mark.parametrize(
    ("architecture", "old", "new"), [("roberta", "bpe", "wordpiece"), ("bert", "wordpiece", "bpe")]
)
def test_a_moved_model_starts_from_its_pieces_resumes_and_exports(stores, tmp_path, architecture, old, new):
    release = random_release(architecture, stores[old].tokenizer)
    start, store, run = write_folder(release, tmp_path / "start"), stores[new], tmp_path / "run"
    overrides = {key: value for key, value in TINY.items() if not key.startswith("model.")}
    overrides["optimizer.learning_rate"] = 1e-12
    with pytest.raises(jaxbert.UserError, match="--new-vocabulary"):
        jaxbert.pretrain("continue", store.path, run, overrides, init=start)
    for _ in range(2):
        jaxbert.pretrain("continue", store.path, run, overrides, init=start, new_vocabulary=True)
    before, after = (it.params["encoder"]["embeddings"]["tokens"] for it in (release, open_weights(run)))
    pieces = old_pieces(release.tokenizer, store.tokenizer)
    assert len(after) == store.tokenizer.size
    for id_ in filter(pieces.get, pieces):
        np.testing.assert_allclose(after[id_], before[pieces[id_]].mean(axis=0), atol=1e-6)
    unspelled = after[[id_ for id_ in pieces if not pieces[id_]]]
    assert len(np.unique(unspelled, axis=0)) == len(unspelled)
    assert jaxbert.export(run, tmp_path / "out", verify=True)["pytorch_difference"] < 1e-3
