"""`jaxbert prepare`: from text files to a token store."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.data.store import Store
from jaxbert.data.store_writer import SplitWriter, check_free, new_store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike, local_path
from jaxbert.text.boundaries import Splitter, read_dictionary
from jaxbert.text.new_words import read_words, with_words
from jaxbert.text.readers import Corpus
from jaxbert.text.sources import find_files
from jaxbert.text.survey import Survey, survey, survey_heldout
from jaxbert.text.tokenizer import Tokenizer
from jaxbert.text.workers import encode_all
from jaxbert.workflows.tokenizer_choice import choose_tokenizer

Sources = PathLike | Sequence[PathLike]
_UNKNOWN_SHARE_TO_WARN = 0.02


def prepare(
    sources: Sources,
    out: PathLike,
    *,
    tokenizer: PathLike = "wordpiece",
    vocab_size: int | None = None,
    lowercase: bool = False,
    strip_accents: bool = False,
    heldout: Sources = (),
    text_field: str = "text",
    encoding: str = "utf-8",
    language: str = "en",
    dictionary: PathLike | None = None,
    add_words: PathLike | None = None,
) -> dict[str, Any]:
    """Tokenizes a corpus into the folder `out`, and returns its counts, held-out text included.

    `tokenizer` is "wordpiece", "bpe" or "unigram" to train one, or a MODEL to take its own.
    """
    folder = local_path(out)
    check_free(folder)
    train, given = (Corpus(files, text_field, encoding) for files in _files(sources, heldout, folder))
    splitter = Splitter(language, read_dictionary(local_path(dictionary), encoding) if dictionary else ())
    new_words = read_words(local_path(add_words), encoding) if add_words else []
    choice = choose_tokenizer(tokenizer, vocab_size, lowercase, strip_accents)

    found, found_given = _survey(train, given, choice.sample_characters)
    chosen = choice.tokenizer(found)
    found.sample.clear()
    if new_words:
        chosen = with_words(chosen, new_words)

    with new_store(folder, chosen) as writer:
        _encode(train, found, chosen, splitter, writer.train, writer.heldout)
        if found_given:
            _encode(given, found_given, chosen, splitter, writer.heldout, writer.heldout)
        if not writer.train.token_counts.any():
            raise UserError("The tokenizer finds no tokens in the corpus. Check the sources and --encoding.")
        record = {
            "sources": [str(source) for source in _listed(sources)],
            "heldout": [str(source) for source in _listed(heldout)],
            "tokenizer": str(tokenizer),
            "text_field": text_field,
            "encoding": encoding,
            "language": language,
            "dictionary": dictionary and str(dictionary),
        }
        writer.finish({"prepared_with": record})
    documents_read = found.documents + (found_given.documents if found_given else 0)
    return _report(Store(folder), documents_read, writer.train, writer.heldout)


def _listed(sources: Sources) -> Sequence[PathLike]:
    return [sources] if isinstance(sources, str | os.PathLike) else sources


def _files(sources: Sources, heldout: Sources, out: Path) -> tuple[list[Path], list[Path]]:
    """A held-out file that a training source also matches is held out only."""
    train, held = find_files(_listed(sources)), find_files(_listed(heldout))
    elsewhere = {file.resolve() for file in held}
    train = [file for file in train if file.resolve() not in elsewhere and out.resolve() not in file.resolve().parents]
    if not train:
        raise UserError("No file is left to train on. Name sources besides those given as --heldout.")
    return train, held


def _survey(train: Corpus, given: Corpus, sample_characters: int) -> tuple[Survey, Survey | None]:
    console.say(f"Reading {train}" + (f", and holding out {given}." if given.files else "."))
    with console.progress_bar() as bar:
        bar.add_task("Reading", total=None)
        found_given = survey_heldout(given.passages(), sample_characters > 0) if given.files else None
        found = survey(train.passages(), found_given, sample_characters)
    for corpus, surveyed in ((train, found), (given, found_given)):
        if surveyed and not surveyed.characters:
            raise UserError(f"The corpus is empty: there is no text in {corpus}. Check the sources.")
    if found.leaked_documents:
        console.warn(
            f"{found.leaked_documents:,} training documents are also held out, so held-out scores will flatter."
        )
    if found.looks_wrapped:
        console.warn(
            "The text looks hard-wrapped. No token is lost, but each line's end counts as a sentence's end, which "
            "spoils sentence pairs. For those, put each paragraph on one line."
        )
    return found, found_given


def _encode(
    corpus: Corpus, found: Survey, tokenizer: Tokenizer, splitter: Splitter, main: SplitWriter, heldout: SplitWriter
) -> None:
    with console.progress_bar() as bar:
        task = bar.add_task("Tokenizing", total=found.characters)
        batches = encode_all(corpus.passages(), found.heldout_documents, tokenizer, splitter, found.characters)
        for is_heldout, tokens in batches:
            (heldout if is_heldout else main).append(tokens)
            bar.advance(task, tokens.characters)


def _report(store: Store, documents_read: int, *splits: SplitWriter) -> dict[str, Any]:
    report = {unit: store.count(unit) + store.count(unit, "heldout") for unit in ("documents", "sentences", "tokens")}
    report |= {
        "heldout_documents": store.count("documents", "heldout"),
        "heldout_tokens": store.count("tokens", "heldout"),
        "empty_documents": documents_read - report["documents"],
        "unknown_tokens": sum(int(split.token_counts[store.tokenizer.unk_id]) for split in splits),
        "straddling_tokens": sum(split.straddling for split in splits),
        "vocab_size": store.tokenizer.size,
    }
    if not store.heldout:
        console.warn(
            "Nothing is held out, so a run cannot be evaluated: the corpus has too few documents, or only huge "
            "ones. In plain text a blank line ends a document. Add more, or give --heldout SOURCE."
        )
    if (unknown := report["unknown_tokens"] / report["tokens"]) > _UNKNOWN_SHARE_TO_WARN:
        console.warn(f"{unknown:.1%} of the tokens are unknown to this tokenizer. Does it suit the text?")
    return report
