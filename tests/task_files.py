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


def beir(folder, queries, documents, grades):
    """Each document's first word becomes its title."""
    (folder / "qrels").mkdir(parents=True)
    corpus = [
        {"_id": f"d{n}", "title": text.split()[0], "text": text.split(" ", 1)[1]} for n, text in enumerate(documents)
    ]
    (folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, corpus)))
    (folder / "queries.jsonl").write_text(
        "\n".join(json.dumps({"_id": n, "text": text}) for n, text in enumerate(queries))
    )
    judged = [(query, f"d{n}", grade) for query, row in enumerate(grades) for n, grade in enumerate(row)]
    table(folder / "qrels/test.tsv", ["query-id", "corpus-id", "score"], judged)
    return folder


def write(folder, task, count, seed):
    made, path = sentences(count, seed), folder / f"{task}-{count}-{seed}"
    if task == "classification":
        rows = [(" ".join(parts), ["calm", "keen", "odd"][VERBS.index(parts[1]) % 3]) for parts in made]
        return table(path.with_suffix(".csv"), ["text", "label"], rows, ",")
    if task == "regression":
        rows = [(parts[0], " ".join(parts[1:]), 250_000 + 1000 * VERBS.index(parts[1])) for parts in made]
        return table(path.with_suffix(".tsv"), ["sentence1", "sentence2", "score"], rows)
    if task == "multilabel":
        labels = [["odd"] * (SUBJECTS.index(who) % 2) + ["first"] * (SUBJECTS.index(who) < 3) for who, _, _ in made]
        rows = [(" ".join(parts), "|".join(own)) for parts, own in zip(made, labels, strict=True)]
        return table(path.with_suffix(".csv"), ["text", "labels"], rows, ",")
    if task == "embedding":
        rows = [(f"{verb} {thing}", f"{who} {verb} {thing}") for who, verb, thing in made]
        return table(path.with_suffix(".tsv"), ["query", "positive"], rows)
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
