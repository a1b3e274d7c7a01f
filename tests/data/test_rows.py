import itertools

import numpy as np
import pytest

from jaxbert.data import store_writer
from jaxbert.data.layouts import LAYOUTS, RowsConfig, base
from jaxbert.data.rows import NO_ROW, Rows
from tests.corpora import FIRST_ID, counting_store, every_row, examples, random_lengths

PAD, CLS, SEP = 0, 2, 3


def rows_of(store, layout, seq_len, seed=0, **options):
    return Rows(store.train, store.tokenizer, RowsConfig(layout=layout, **options), seq_len, seed)


def pieces(ids):
    """Checks the template, and returns the stretch of offsets before each separator."""
    assert ids[0] == CLS and ids[-1] == SEP
    found = [part[:-1] - FIRST_ID for part in np.split(ids[1:], np.flatnonzero(ids[1:] == SEP)[:-1] + 1)]
    for part in found:
        assert len(part) and part[0] >= 0 and (np.diff(part) == 1).all()
    return found


def pieces_by_example(batch):
    return [pieces(batch.input_ids[row, columns]) for row, columns in examples(batch)]


def test_hand_worked_rows(tmp_path):
    store = counting_store(tmp_path, [[2, 3], [1], [4, 9]])

    def spans(layout):
        found = pieces_by_example(every_row(rows_of(store, layout, 9)))
        return [[(part[0], part[-1]) for part in example] for example in found]

    assert spans("full_sentences") == [[(0, 4), (5, 5)], [(6, 9)], [(10, 16)], [(17, 18)]]
    assert spans("doc_sentences") == [[(0, 4)], [(5, 5)], [(6, 9)], [(10, 16)], [(17, 18)]]


@pytest.mark.parametrize("layout", ["full_sentences", "doc_sentences"])
@pytest.mark.parametrize("seed", range(6))
def test_sentence_rows_use_every_token_once_and_break_at_sentences(tmp_path, monkeypatch, layout, seed):
    monkeypatch.setattr(base, "_SPANS_PER_LANE", [1024, 7][seed % 2])
    monkeypatch.setattr(store_writer, "SHARD_TOKENS", [10**9, 10**9, 500][seed % 3])
    lengths, seq_len = [*random_lengths(seed), [300]], 12 + 5 * seed
    store = counting_store(tmp_path, lengths)
    sizes = np.concatenate(lengths)
    sentence_of = np.repeat(np.arange(len(sizes)), sizes)
    document_of = np.repeat(np.arange(len(lengths)), [sum(document) for document in lengths])

    found = pieces_by_example(every_row(rows_of(store, layout, seq_len)))
    assert np.concatenate([part for example in found for part in example]).tolist() == list(range(sizes.sum()))
    for example in found:
        assert [len(set(document_of[part])) for part in example] == [1] * len(example)
        assert len({document_of[part[0]] for part in example}) == len(example)
        start = example[0][0]
        assert start == 0 or sentence_of[start] != sentence_of[start - 1] or sizes[sentence_of[start]] > seq_len - 2
    assert (max(map(len, found)) > 1) == (layout == "full_sentences")


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    return counting_store(tmp_path_factory.mktemp("counted"), random_lengths(0, documents=900))


def test_pair_labels_are_true_and_balanced(counted):
    rows = rows_of(counted, "segment_pairs", 40)
    batch, shard = every_row(rows), counted.train[0]
    labels = batch.pair_labels[:, 0]
    for example, label, segments in zip(pieces_by_example(batch), labels, batch.segment_ids, strict=True):
        if label == -1:
            assert len(example) == 1 and not segments.any()
            continue
        a, b = example
        assert np.flatnonzero(segments).tolist() == list(range(len(a) + 2, len(a) + len(b) + 3))
        (a_document,), (b_document,) = set(shard.document_at(a)), set(shard.document_at(b))
        assert (a_document == b_document) == (label == 0)
        if label == 0:
            was_trimmed = len(a) + len(b) == 37
            assert b[0] > a[-1] and (was_trimmed or (b[0] == a[-1] + 1 and b[0] in shard.sentence_bounds))
    assert (labels >= 0).sum() == rows.labelled > 900
    assert labels[labels >= 0].mean() == pytest.approx(0.5, abs=0.05)


def test_neither_length_nor_a_broken_sentence_gives_the_label_away(counted):
    rows, bounds = rows_of(counted, "segment_pairs", 40), set(counted.train[0].sentence_bounds.tolist())
    cues = {0: [], 1: []}
    for copy in range(5):
        batch = every_row(rows, copy)
        for example, label in zip(pieces_by_example(batch), batch.pair_labels[:, 0], strict=True):
            if label >= 0:
                a, b = example
                cues[label].append([len(a) + len(b) == 37, b[0] in bounds, b[-1] + 1 in bounds, len(b) / 37])
    np.testing.assert_allclose(np.mean(cues[0], 0), np.mean(cues[1], 0), atol=0.04)


def test_pairs_account_for_every_token(tmp_path):
    store = counting_store(tmp_path, [[*itertools.chain(*random_lengths(1)), 500, 3, 3]])
    rows = rows_of(store, "segment_pairs", 32)  # one document, so every B is the true one
    batch = every_row(rows)
    used = batch.input_ids[batch.input_ids >= FIRST_ID]
    assert len(set(used)) == len(used) == store.count("tokens") - rows.trimmed
    assert 0 < rows.trimmed < 0.2 * len(used)
    assert rows.labelled == 0 and (batch.pair_labels == -1).all()


def test_short_probability_shortens_that_share_of_examples(tmp_path):
    store = counting_store(tmp_path, [[2] * 20_000] * 2)
    lengths = (every_row(rows_of(store, "segment_pairs", 64, short_probability=0.3)).example_numbers > 0).sum(1)
    assert (lengths < 63).mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if not RowsConfig(layout=name).is_ordered])
def test_packing_keeps_every_example_as_it_was(counted, layout):
    def contents(batch):
        return sorted(
            (
                [field[row, columns].tolist() for field in (batch.input_ids, batch.segment_ids, batch.positions)],
                batch.pair_labels[row, slot].item(),
                batch.example_keys[row, slot].tolist(),
                (batch.example_starts[row, slot] - columns[0]).item(),
            )
            for row, columns in examples(batch)
            for slot in [batch.example_numbers[row, columns[0]] - 1]
        )

    alone, packed = (every_row(rows_of(counted, layout, 128, pack=pack), copy=3) for pack in (False, True))
    assert contents(alone) == contents(packed)
    # These sentences are so short that a row has its greatest number of them before it is full.
    is_short = layout == "single_sentences"
    assert (packed.example_numbers.max(axis=1) / 8 if is_short else packed.input_ids != PAD).mean() > 0.93


def test_a_row_is_the_same_in_any_batch(counted):
    rows = rows_of(counted, "segment_pairs", 40, pack=True)
    many = rows.build(np.array([7, NO_ROW, 3, 7]), np.array([0, 0, 2, 1]))
    for whole, single in zip(many, rows.build(np.array([3]), np.array([2])), strict=True):
        np.testing.assert_array_equal(whole[2], single[0])
    assert not many.example_numbers[1].any()
    assert (many.example_keys[0, 0] != many.example_keys[3, 0]).all()


def test_the_index_is_cached_outside_the_store(tmp_path, monkeypatch):
    store = counting_store(tmp_path, random_lengths(77))
    files = sorted(tmp_path.rglob("*"))
    first = every_row(rows_of(store, "segment_pairs", 20))
    assert len(rows_of(store, "segment_pairs", 20, short_probability=1)) > len(first.input_ids)
    monkeypatch.setattr("jaxbert.data.row_index._derive", None)
    np.testing.assert_array_equal(every_row(rows_of(store, "segment_pairs", 20)).input_ids, first.input_ids)
    assert sorted(tmp_path.rglob("*")) == files


def test_ordered_pairs_are_adjacent_in_one_document_and_swapped_as_labelled(counted):
    rows = rows_of(counted, "ordered_pairs", 40)
    batch, shard = every_row(rows), counted.train[0]
    labels, found = batch.pair_labels[:, 0], pieces_by_example(batch)
    assert rows.labelled == (labels >= 0).sum() < len(labels)
    assert labels[labels >= 0].mean() == pytest.approx(0.5, abs=0.04)
    for label, parts in zip(labels, found, strict=True):
        assert len(parts) == (1 if label < 0 else 2)
        if label >= 0:
            earlier, later = parts[::-1] if label else parts
            assert shard.document_at(earlier[0]) == shard.document_at(later[-1])
            is_trimmed = len(earlier) + len(later) == 37
            assert 1 <= later[0] - earlier[-1] <= (14 if is_trimmed else 1)


def test_halves_keep_their_order_and_a_tenth_stay_whole(tmp_path):
    store = counting_store(tmp_path, [[4] * 90] * 100)
    batch = every_row(rows_of(store, "halves", 43, short_probability=0))
    found = pieces_by_example(batch)
    assert (batch.pair_labels < 0).all()
    assert np.concatenate([part for parts in found for part in parts]).tolist() == list(range(36_000))
    shapes = [tuple(map(len, parts)) for parts in found]
    assert set(shapes) == {(20, 20), (40,)} and shapes.count((40,)) / len(shapes) == pytest.approx(0.1, abs=0.03)


def test_doc_words_fills_rows_to_a_words_end_and_loses_nothing(store):
    batch = every_row(rows_of(store, "doc_words", 24))
    (shard,) = store.train
    pieces = [batch.input_ids[row, columns][1:-1] for row, columns in examples(batch)]
    np.testing.assert_array_equal(np.concatenate(pieces), shard.tokens)
    sizes = np.array([len(piece) for piece in pieces])
    goes_on = ~np.isin(np.cumsum(sizes), shard.document_bounds)
    assert sizes[goes_on].min() > 22 - 8 and sizes[goes_on].mean() > 20
    assert shard.starts_word(np.cumsum(sizes)[goes_on & (sizes < 22)]).all()
