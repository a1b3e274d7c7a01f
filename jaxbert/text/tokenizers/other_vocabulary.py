"""Spells each token of a new vocabulary in the pieces of an old one."""

from collections.abc import Iterator

from jaxbert.text.characters import HAN
from jaxbert.text.tokenizers.tokenizer import Tokenizer, id_of


def old_pieces(old: Tokenizer, new: Tokenizer) -> dict[int, list[int]]:
    """Returns the old ids that spell each new id. The list is empty where the old vocabulary cannot."""
    same = {spelling: id_ for id_, spelling in _spellings(old)}
    found: dict[int, list[int]] = {id_: [] for id_ in range(new.size)}
    for id_, (text, starts_word) in _spellings(new):
        if (text, starts_word) in same:
            found[id_] = [same[text, starts_word]]
        else:
            spaced = f" {text}" if starts_word and not HAN.match(text) else text
            ids = old.backend.encode(spaced, add_special_tokens=False).ids
            found[id_] = [piece for piece in ids if piece not in old.control_ids]
    if old.is_byte_level and new.is_byte_level:  # these can also spell a part of a character
        for token, id_ in new.backend.get_vocab(with_added_tokens=False).items():
            found[id_] = [piece.id for piece in old.backend.model.tokenize(token)]
    roles = zip(new.roles, old.roles, strict=True)
    return found | {id_of(new.backend, ours): [id_of(old.backend, theirs)] for ours, theirs in roles}


def _spellings(tokenizer: Tokenizer) -> Iterator[tuple[int, tuple[str, bool]]]:
    """Yields each ordinary token's id, with its text and whether it begins a word."""
    backend = tokenizer.backend
    continues = getattr(backend.model, "continuing_subword_prefix", None)
    for token, id_ in sorted(backend.get_vocab().items()):
        if id_ in tokenizer.control_ids:
            continue
        if continues:
            yield id_, (token.removeprefix(continues) or token, token == continues or not token.startswith(continues))
        elif "\ufffd" not in (text := backend.decode([id_]).strip()) and (text or token == "▁"):
            yield id_, (text, token[0] in "Ġ▁")
