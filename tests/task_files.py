"""Made-up examples of each kind of task, which a tiny model can learn."""

import json
import random

from tests.corpora import OBJECTS, SUBJECTS, VERBS

KINDS = {
    "classification": "SequenceClassification",
    "regression": "SequenceClassification",
    "tagging": "TokenClassification",
    "squad": "QuestionAnswering",
}


def sentences(count, seed):
    rng = random.Random(seed)
    return [(rng.choice(SUBJECTS), rng.choice(VERBS), rng.choice(OBJECTS)) for _ in range(count)]


def table(path, header, rows, delimiter="\t"):
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in (header, *rows)), "utf-8")
    return path


def squad(path, questions):
    """From (question, context, [(answer, offset)])."""
    paragraphs = [
        {
            "context": context,
            "qas": [
                {"id": f"q{n}", "question": question, "answers": [{"text": t, "answer_start": at} for t, at in answers]}
            ],
        }
        for n, (question, context, answers) in enumerate(questions)
    ]
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


def write(folder, task, count, seed):
    made, path = sentences(count, seed), folder / f"{task}-{count}-{seed}"
    if task == "classification":
        rows = [(" ".join(parts), ["calm", "keen", "odd"][VERBS.index(parts[1]) % 3]) for parts in made]
        return table(path.with_suffix(".csv"), ["text", "label"], rows, ",")
    if task == "regression":
        rows = [(parts[0], " ".join(parts[1:]), 250_000 + 1000 * VERBS.index(parts[1])) for parts in made]
        return table(path.with_suffix(".tsv"), ["sentence1", "sentence2", "score"], rows)
    if task == "tagging":
        path.write_text("\n".join(_tagged(*parts) for parts in made), "utf-8")
        return path
    contexts = [f"{subject} {verb} {thing}." for subject, verb, thing in made]
    answers = [[] if verb == VERBS[0] else [(verb, len(subject) + 1)] for subject, verb, _ in made]
    return squad(path.with_suffix(".json"), zip(["The cat!"] * count, contexts, answers, strict=True))


def _tagged(subject, verb, thing):
    lines = []
    for phrase, kind in ((subject, "WHO"), (verb, None), (thing, "WHAT")):
        lines += [f"{word}\t{'BI'[n > 0] + '-' + kind if kind else 'O'}\n" for n, word in enumerate(phrase.split())]
    return "".join(lines)
