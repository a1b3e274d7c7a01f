"""Sets a part of a training file aside as the dev set, when the user has given none."""

import collections
import dataclasses
import hashlib
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import Examples

_SHARE, _MOST_ROWS = 0.1, 10_000


def split_off_dev(task: Task, examples: Examples) -> tuple[Examples, Examples]:
    """Returns the examples to train on, and about a tenth of each class as the dev set.

    No text is on both sides, whatever its case and spacing, and every class keeps rows to train on. The split follows
    from the examples alone, so it is the same for every seed and every model.
    """
    share, strata = min(_SHARE, _MOST_ROWS / len(examples.rows)), [task.strata(row) or [None] for row in examples.rows]
    sizes = collections.Counter(stratum for own in strata for stratum in own)
    wanted = {stratum: max(1, round(share * size)) for stratum, size in sizes.items()}
    held, taken = set[int](), collections.Counter[Any]()
    groups = [
        (group, collections.Counter(it for at in group for it in strata[at])) for group in _groups(task, examples)
    ]
    # The rarest classes choose first, since their rows bring those of commoner ones along.
    for group, own in sorted(groups, key=lambda group: min(map(sizes.__getitem__, group[1]))):
        rarest = min(own, key=sizes.__getitem__)
        is_wanted = taken[rarest] < wanted[rarest] and taken[rarest] + own[rarest] <= 1.25 * wanted[rarest] + 1
        if is_wanted and all(taken[stratum] + count < sizes[stratum] for stratum, count in own.items()):
            held.update(group)
            taken += own
    if len(held) < share * len(examples.rows) / 4:
        raise UserError(
            f"No dev set can be taken from {examples.source}: it has too few rows of each class, or too many of its "
            "rows share their texts. Give --dev FILE."
        )
    console.say(
        f"With no --dev, {len(held):,} of the {len(examples.rows):,} examples of {examples.source} are the dev set."
    )
    train, dev = ([row for at, row in enumerate(examples.rows) if (at in held) == is_dev] for is_dev in (False, True))
    return dataclasses.replace(examples, rows=train), dataclasses.replace(examples, rows=dev, counts={})


def _groups(task: Task, examples: Examples) -> list[list[int]]:
    """Returns the examples' places in groups that share no text with each other, in an order that looks random."""
    from scipy import sparse

    numbers: dict[str, int] = {}
    links = [
        (at, len(examples.rows) + numbers.setdefault(key, len(numbers)))
        for at, row in enumerate(examples.rows)
        for text in task.texts(dataclasses.replace(examples, rows=[row]))
        if (key := "".join(text.casefold().split()))
    ]
    size = len(examples.rows) + len(numbers)
    graph = sparse.coo_array(([1] * len(links), ([at for at, _ in links], [text for _, text in links])), (size, size))
    groups = collections.defaultdict(list)
    for at, group in enumerate(sparse.csgraph.connected_components(graph, directed=False)[1][: len(examples.rows)]):
        groups[group].append(at)
    return sorted(
        groups.values(), key=lambda group: hashlib.sha256(ascii(examples.rows[group[0]].texts).encode()).digest()
    )
