import gzip
import json

import pyarrow.parquet
import pytest

from jaxbert import UserError
from jaxbert.hub.release import TaskHead
from jaxbert.tasks import TASKS, task_defaults
from jaxbert.tasks.examples import FileOptions
from jaxbert.text.readers import lines

ROWS = [(("Good, so good",), "1"), (('A 5" nail',), "0"), (("苹果",), "1")]


def task_named(name):
    return TASKS[name].parse("task", task_defaults(name))


def read(tmp_path, name, contents, task="classification", labelled=True, **options):
    (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return task_named(task).read(tmp_path / name, FileOptions(**options), labelled)


def pairs(examples):
    return [(row.texts, row.answer) for row in examples.rows]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", 'text,label\n"Good, so good",1\n"A 5"" nail",0\n苹果,1\n'),
        ("a.CSV", '\ufeffText;LABEL\r\nGood, so good;1\r\nA 5" nail;0\r\n;\r\n\r\n苹果;1'),
        (
            "a.csv",
            'Sentiment, 2024,\n,,\nid,label,text\n1,1.0,"Good, so good"\n2,0.0,A 5" nail\nid,label,text\n3,1.0,苹果\n',
        ),
        ("a.csv", 'sep=|\nwords|label|\nGood, so good|1|\nA 5" nail|0|\n苹果|1|\n'.replace("words", "review")),
        ("a.tsv", 'anything\tlabel\nGood, so good\t1\nA 5" nail\t0\n苹果\t1\n'),
        ("a.txt", 'sentence\tanything\n"Good, so good"\t1\n"A 5"" nail"\t0\n苹果\t1\n'),
        ("a.tsv.gz", gzip.compress('text\tlabel\nGood, so good\t1\nA 5" nail\t0\n苹果\t1\n'.encode(), mtime=0)),
        ("a.jsonl", "\n\n".join(json.dumps({"text": text, "label": int(label)}) for (text,), label in ROWS)),
        ("a.json", json.dumps([{"text": text, "label": label} for (text,), label in ROWS], indent=1)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name, contents):
    assert pairs(read(tmp_path, name, contents)) == ROWS


def test_parquet(tmp_path):
    columns = {"text": [text for (text,), _ in ROWS], "label": [1, 0, 1], "idx": [7, 8, 9]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    examples = task_named("classification").read(tmp_path / "a.parquet", FileOptions(), True)
    assert pairs(examples) == ROWS and [row.ids["id"] for row in examples.rows] == ["7", "8", "9"]


def test_an_unmatched_quote_in_a_tsv_joins_no_rows(tmp_path):
    for texts in (['"a', "b", "c"], ['"a', "b", 'c"']):
        found = read(tmp_path, "a.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
        assert [row.texts[0] for row in found.rows] == texts
    found = read(tmp_path, "a.tsv", 'text\tlabel\n"two\nlines"\tx\nthree\ty\n')
    assert [(row.texts[0], row.number) for row in found.rows] == [("two\nlines", 2), ("three", 4)]


def test_named_columns_win_and_may_be_a_pair(tmp_path):
    found = read(tmp_path, "a.csv", "text,label,q,a,stars\n1,2,3,4,5\n", text_fields=("A", "q"), label_field="stars")
    assert pairs(found) == [(("4", "3"), "5")]


@pytest.mark.parametrize(
    ("task", "contents", "expected"),
    [
        ("cola", 'gj04\t0\t*\t"He go.\n', (('"He go.',), "0")),
        ("sst2", "sentence\tlabel\nfine\t1\n", (("fine",), "1")),
        ("mrpc", "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb\n", (("a", "b"), "1")),
        ("stsb", "index\tgenre\tsentence1\tsentence2\tscore\n0\tnews\ta\tb\t3.800\n", (("a", "b"), 3.8)),
        ("qqp", "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n1\t2\t3\ta\tb\t0\n", (("a", "b"), "0")),
        (
            "mnli",
            "index\tsentence1_parse\tsentence1\tsentence2\tlabel1\tgold_label\n0\t(a)\ta\tb\tx\tneutral\n",
            (("a", "b"), "neutral"),
        ),
        ("qnli", "index\tquestion\tsentence\tlabel\n0\ta\tb\tentailment\n", (("a", "b"), "entailment")),
        ("rte", "index\tsentence1\tsentence2\tlabel\n0\ta\tb\tnot_entailment\n", (("a", "b"), "not_entailment")),
        ("rte", "sentence1\tsentence2\tlabel\na\tb\t0\n", (("a", "b"), "entailment")),
        ("wnli", "index\tsentence1\tsentence2\tlabel\n0\ta\tb\t1\n", (("a", "b"), "1")),
    ],
)
def test_glues_layouts(tmp_path, task, contents, expected):
    assert pairs(read(tmp_path, "a.tsv", contents, task)) == [expected]


def test_a_text_file_to_predict_has_one_text_on_each_line(tmp_path):
    found = read(tmp_path, "a.txt", 'Good, so good\n\n"review\n', labelled=False)
    assert [(row.texts, row.number) for row in found.rows] == [(("Good, so good",), 1), (('"review',), 3)]


@pytest.mark.parametrize(
    ("name", "contents", "options", "message"),
    [
        ("a.csv", "text,label\na,1\nb,c,0\n", {}, "a.csv, line 3: 3 fields where there are 2"),
        ("a.tsv", "text\tlabel\na\t1\nb\n", {}, "a.tsv, line 3: 1 fields"),
        ("a.csv", 'text,label\n"a,1\nb,0\n', {}, "a.csv, line 2: a quoted field"),
        ("a.csv", "text,label\na,1\nb,\n", {}, "line 3: label is empty"),
        (
            "a.csv",
            "text,label\na,1\n",
            {"label_field": "stars"},
            "a.csv, line 1: there is no column stars.*'text', 'label'",
        ),
        ("a.csv", "a,b,label\n1,2,3\n", {}, "--text-field"),
        ("a.csv", "text,score,rating\n1,2,3\n", {}, "--label-field"),
        ("a.csv", "text,text,label\n1,2,3\n", {}, "two columns are called text"),
        ("a.csv", "Fine,1\nPoor,0\n", {}, "by their numbers, if there is no header"),
        ("a.csv", "text,label\n", {}, "holds no examples"),
        ("a.csv", "text,label\nCafé,1\n".encode("cp1252"), {}, "line 2: not valid utf-8.*--encoding"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}\n', {}, "line 2: label is missing"),
        ("a.jsonl", '{"text": "a", "label": NaN}\n', {}, "line 1: label is missing"),
        ("a.tsv", "sentence\tyear\na\t1\n", {"task": "sst2"}, "there is no column label"),
        ("a.conll", "7\tAda\tO\n", {"task": "tagging"}, "holds only numbers"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}\n', {}, "line 1: label is a list"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1}\n', {}, "not valid Unicode"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text"\n', {}, "line 2: not valid JSON"),
        ("a.csv", "text,score\na,1\nb,2\nTotal,3\n", {"task": "regression"}, "line 4: this row is the total"),
        ("a.parquet", "text", {}, "cannot be read as Parquet"),
        ("a.xlsx", "PK", {}, "Save its sheet as CSV"),
        ("a.csv", "text;score\na;1,5\n", {"task": "regression"}, "line 2: score is '1,5', which is not a number"),
    ],
)
def test_mistakes_name_the_file_and_line(tmp_path, name, contents, options, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, contents, **options)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_WHOLE_CHARACTERS", 20)
    with pytest.raises(UserError, match="over the limit of 20"):
        read(tmp_path, "a.csv", "text,label\n" + "a,1\n" * 9)


def test_labels_sort_by_value_and_may_not_differ_only_in_case(tmp_path):
    task = task_named("classification")
    assert task.fitted(read(tmp_path, "a.csv", "text,label\na,10\nb,9\nc,-1\n")).labels == ("-1", "9", "10")
    with pytest.raises(UserError, match="line 4: 'Yes' differs from 'yes' only in case"):
        task.fitted(read(tmp_path, "a.csv", "text,label\na,yes\nb,no\nc,Yes\n"))
    with pytest.raises(UserError, match="--task regression"):
        task.fitted(read(tmp_path, "a.csv", "text,label\n" + "".join(f"a,{n}.5\n" for n in range(30))))


def test_conll_in_iob1_or_bio_gives_bio(tmp_path):
    iob1 = "-DOCSTART- -X- O\n\nAda NNP I-PER\nByron NNP I-PER\nEve NNP B-PER\n \t\r\n# id = 2\n#go X o\nRome NNP i-LOC"
    expected = [(("Ada", "Byron", "Eve"), ("B-PER", "I-PER", "B-PER")), (("#go", "Rome"), ("O", "B-LOC"))]
    assert pairs(read(tmp_path, "a", iob1, "tagging")) == expected
    assert pairs(read(tmp_path, "a", "1\tAda\tB-PER\tx\n", "tagging", text_fields=("2",), label_field="3")) == [
        (("Ada",), ("B-PER",))
    ]
    for contents, message in [
        ("a\tO\nb\n", "line 2: 1 columns"),
        ("a\tO\nc\tB-X\n\nb\tNNP\n", "line 4: .*'NNP', which is not O"),
    ]:
        with pytest.raises(UserError, match=message):
            read(tmp_path, "a", contents, "tagging")


def test_a_tagger_remembers_its_columns_and_reads_bioes(tmp_path):
    train = read(
        tmp_path,
        "a.txt",
        "1 Ada B-PER x\n2 B. E-PER x\n3 Eve S-PER x\n",
        "tagging",
        text_fields=("2",),
        label_field="3",
    )
    task = task_named("tagging").fitted(train)
    assert pairs(task.read(tmp_path / "a.txt", FileOptions(), True)) == [
        (("Ada", "B.", "Eve"), ("B-PER", "I-PER", "B-PER"))
    ]
    assert pairs(task.read(tmp_path / "a.txt", FileOptions(), False)) == [(("Ada", "B.", "Eve"), None)]


@pytest.mark.parametrize(("name", "header"), [("a.txt", ""), ("a.tsv", "id\ttext\n1\t"), ("a.csv", "text\n")])
def test_raw_text_to_tag_is_split_into_words(tmp_path, name, header):
    (row,) = read(tmp_path, name, f"{header}Jose\u0301 met मोदी in 北京.\n", "tagging", labelled=False).rows
    assert row.texts == ("Jose\u0301", "met", "मोदी", "in", "北", "京", ".")


def test_questions_in_tables(tmp_path):
    answers = [
        [{"text": "cat", "answer_start": 2}],
        {"text": ["cat"], "answer_start": [2]},
        [{"text": "", "answer_start": -1}],
    ]
    rows = [{"question": "Who?", "context": "A cat.", "answers": found} for found in answers]
    as_tsv = "question\tcontext\tanswers\n" + "".join(f"Who?\tA cat.\t{json.dumps(found)}\n" for found in answers)
    for name, contents in [
        ("a.json", json.dumps(rows)),
        ("a.json", "\n".join(map(json.dumps, rows))),
        ("a.tsv", as_tsv),
    ]:
        assert [row.answer.span for row in read(tmp_path, name, contents, "squad").rows] == [(2, 5), (2, 5), None]


def test_a_trained_head_is_kept_for_the_same_labels_in_any_order():
    task = TASKS["classification"](labels=("bad", "good"))
    assert task.continuing(TaskHead(task.kind, ("GOOD", "BAD"))).labels == ("good", "bad")
    assert task.continuing(TaskHead(task.kind, ("LABEL_0", "LABEL_1"))) is None
