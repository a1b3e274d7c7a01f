import gzip
import itertools
import json

import pytest

from jaxbert.errors import UserError
from jaxbert.text import lines, readers
from jaxbert.text.readers import Corpus
from jaxbert.text.sources import find_files

DOCUMENTS = [["Ærø & co", "First one. Still\u2028the first."], ["他说", "第二篇。"], ["Third", "a < b"]]
PLAIN = "\n\n".join("\n".join(document) for document in DOCUMENTS) + "\n"
JSON_LINES = "".join(json.dumps({"id": 1, "text": "\n".join(d)}, ensure_ascii=False) + "\n" for d in DOCUMENTS)
WIKI = "".join(
    f'<doc id="1" url="u" title="{title}">\n{title}\n\n{body}\n\n</doc>\n'
    for title, body in ([line.replace("&", "&amp;").replace("<", "&lt;") for line in d] for d in DOCUMENTS)
)


def read(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    groups = itertools.groupby(Corpus([path], **options).passages(), lambda passage: passage.document)
    return [[line for passage in passages for line in passage.lines] for _, passages in groups]


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", PLAIN), ("a.JSONL", JSON_LINES), ("wiki_00", JSON_LINES), ("wiki_00", WIKI)]
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n", " \t\n") + "\n\n",
        lambda text: text.rstrip("\n"),
    ],
)
def test_every_format_gives_the_same_documents_however_it_is_saved(tmp_path, name, text, saved):
    assert read(tmp_path / name, saved(text)) == DOCUMENTS
    assert read(tmp_path / f"{name}.gz", gzip.compress(saved(text).encode())) == DOCUMENTS


def test_another_encoding_is_refused_by_line_and_read_when_named(tmp_path):
    content = ("ascii line\n" * 5000 + "中文\n").encode("gbk")
    with pytest.raises(UserError, match=r"a.txt, line 5001: not valid utf-8.*--encoding"):
        read(tmp_path / "a.txt", content)
    assert read(tmp_path / "a.txt", content, encoding="gbk")[0][-1] == "中文"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"body": "x", "id": 1}', r'line 1: no field "text".*body, id'),
        ("a.jsonl", '{"text": "x"}\n{"text": ', "line 2: not a JSON object"),
        ("a.json", '[\n{"text": "x"}]', "line 1: not a JSON object"),
        ("a.jsonl", '{"text": ["x"]}', "holds list"),
        ("a.jsonl", r'{"text": "\ud83d"}', "surrogate"),
        ("wiki", '<doc id="1">\nx\n', "line 1: this <doc> has no </doc>"),
        ("wiki", '<doc id="1">\nx\n</doc>\nstray', "line 4: text outside"),
        ("wiki", 'My dump\n\n<doc id="1">\nx\n</doc>', "line 3: JSON or a <doc> tag"),
        ("a.txt", '[{"text": "x"}]', "line 1: not a JSON object"),
        ("a.csv", "text\nx", ".csv files cannot be read"),
        ("a.txt", "text".encode("utf-16-le"), "NUL"),
        ("a.gz", gzip.compress(b"x\n" * 9999)[:-20], "Is the file whole"),
    ],
)
def test_bad_files_are_refused_with_the_place(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / name, content)


def test_a_title_with_no_article_is_an_empty_document(tmp_path):
    text = '<doc id="1" title="Moved">\nMoved\n\n</doc>\n<doc id="2" title="Kept">\nOne line.\n</doc>\n'
    assert read(tmp_path / "wiki", text) == [[], ["One line."]]


def test_a_huge_line_is_passed_on_in_bounded_parts_with_nothing_lost(tmp_path):
    line = "Some words here. " * 9000 + "x" * 100_000
    (document,) = read(tmp_path / "a.txt", line)
    assert max(map(len, document)) <= readers.PASSAGE_CHARACTERS
    assert document[0].endswith("here.")
    assert "".join(document).replace(" ", "") == line.replace(" ", "")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 10)
    with pytest.raises(UserError, match="line 2: over the limit"):
        read(tmp_path / "a.txt", "short\n" + "x" * 11)


def test_files_folders_and_patterns_give_each_file_once(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.txt", "a[1].txt", "sub/c.txt", ".hidden"):
        (tmp_path / name).write_text("x")
    found = find_files([tmp_path / "a[1].txt", f"{tmp_path}/**/c.*", tmp_path])
    assert [file.name for file in found] == ["a[1].txt", "c.txt", "b.txt"]
    with pytest.raises(UserError, match=r"matches .*\*\.md"):
        find_files([f"{tmp_path}/*.md"])
