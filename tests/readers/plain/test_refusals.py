"""Files that cannot be trusted, and files past the limits."""

import gzip
import io
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from heldout.core.findings import Refusal
from heldout.readers import limits
from heldout.readers.content import read_text
from heldout.schema import loading
from support import refused, run_of, write_jsonl

ROW = b'{"id": "a", "score": 1}\n'


def read(content, name="file", reader=lambda name: loading.read_run(name, "run")):
    Path(name).write_bytes(content)
    return reader(name)


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


BAD = {
    "line 2: the key 'score' appears twice": ROW + b'{"id": "b", "score": 0, "score": 1}\n',
    "line 1: the key 'id' appears twice": b'{"id": "b", "id": "c"}\n' + ROW,
    "line 2: the key 'k' appears twice": ROW + b'{"id": "\\u003a", "m": {"k": 0, "k": 1}}\n',
    "line 2: a second row": ROW + ROW.strip() + ROW + b"\n" + ROW,
    "line 2: a comma stands before": ROW + b'{"id": "b", "score": 1, }\n',
    "line 2: .* like a row of units": b"id,score,seconds\n,%,s\na,1,3\nb,0,2\n",
    "line 2: .* second row of a header": b"id,Results,\n,score,seconds\na,1,3\nb,0,2\n",
    "line 2: this row has words above": b"About,,Results\nname,kind,mark\na,x,1\nb,x,0\n",
    "line 3: the JSON is cut off": ROW * 2 + b'{"id": "b", "score": tr',
    "line 2: there are more than 200 levels": ROW
    + b'{"id": "b", "x": '
    + b"[" * 300
    + b"]" * 300
    + b"}\n",
    "file: there are more than 200 levels": b"[" * 100_000,
    "thousands of digits": ROW + b'{"id": "b", "score": ' + b"9" * 9000 + b"}\n",
    "surrogate": ROW + b'{"id": "\\ud800", "score": 1}\n',
    "two spellings": ROW + b'{"id": "b", "Score": 1}\n',
    "line 3: the header has 3 cells, but this row has 2": b"id,t,score\na,x,1\nb,x",
    "line 2: the header has 2 cells, but this row has 3": b"id,score\na,0,5\n",
    "line 3: the file is cut off inside a quoted": b'id,text\na,x\nb,"so it\ngoes',
    "line 3: the file seems cut off": b"id,score\na,1\nb,",
    "line 4: the file seems cut off": b"id,score\na,0.5\nb,0.5\nc,0.",
    "line 3: the text is cut off inside a character": b"id,text\na,x\nb,\xe2\x82",
    "line 3: .* is not all UTF-8": "id,score\né,1\n".encode() + "è,0\n".encode("cp1252"),
    "line 3: the text is cut off inside": "id,score,text\na,1,x\nb,1,”".encode()[:-1],
    "not all UTF-8, UTF-16 or Windows-1252": b"id,score\n\xef\xf0\xe8\xe2\xe5\xf2,1\n",
    "line 2: the text is cut off": "id,score\na,1\n".encode("utf-16")[:-1],
    "this gzip file is cut off": gzip.compress(ROW * 50)[:-6],
    "column is called 'score'": b"id,score,score\na,1,0\n",
    "line 3: the last row, 'Total'": b"id,score\na,1\nTotal,1\n",
    "line 2: '1.234' under 'tokens' is ambiguous": b"id;score;tokens\na;0,5;1.234\nb;1;80\n",
    "more than 10,000 columns": b"id" + b",c" * 10_001 + b"\n",
    "line 3: '1.234' under 'cost' is ambiguous": b"id;score;cost\na;0;80\nb;1;1.234\n",
    "a comment or a Markdown fence": b"// results\n" + ROW * 2,
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 3\n",
    "XML entities": zipped(**{"xl/workbook.xml": '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'}),
}


@pytest.mark.parametrize("message", BAD)
def test_the_refusal_names_the_cause(message):
    with pytest.raises(Refusal, match=message):
        read(BAD[message])


UNRELATED = {
    "empty.jsonl": b"",
    "blank.csv": b"\xef\xbb\xbf \n\n",
    "README.md": b"# Tool\n\nIt reads, writes and counts.\n\nInstall it, then run it.\nBye\n",
    "logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01",
    "package.json": b'{"name": "x", "version": "1.0.0", "dependencies": {"left-pad": "1"}}',
    "page.html": b"<html>\n<p>one, two</p>\n</html>\n",
    "header.csv": b"id,score\n",
    "list.json": b"[]",
    "other.zip": zipped(a="b"),
}


@pytest.mark.parametrize("name", UNRELATED)
def test_an_unrelated_file_gets_one_paragraph(cli, name):
    Path(name).write_bytes(UNRELATED[name])
    good = write_jsonl("good.jsonl", run_of([1, 0]))
    for result in (cli("compare", name, good), cli("compare", good, good, "--cases", name)):
        assert (result.code, result.out) == (2, "")
        assert name in result.err
        assert "\n\n" not in result.err.strip()


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped(**{"header.json": data})])
def test_a_bomb_is_refused(monkeypatch, pack):
    monkeypatch.setattr(limits, "ANY_EXPANSION", 1 << 20)
    with refused("too_large"):
        read(pack(b" " * (8 << 20)))


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("RECORD", ROW * 2 + b'{"id": "' + b"x" * 500, "line 3: .* bytes in a line"),
        ("DOCUMENT", b"[" + b" " * 500 + b"]", "in one piece"),
        ("ROWS", ROW * 101, "more than 100 rows"),
        ("CELLS", ROW * 60, "more than 100 cells"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(monkeypatch, limit, content, message):
    monkeypatch.setattr(limits, limit, 100)
    with refused("too_large", message):
        read(content)


def test_a_parquet_file_of_too_many_cells_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ANY_EXPANSION", 1 << 20)
    pl.DataFrame({"id": [1] * (2 << 20)}).write_parquet(
        "bomb", statistics=False, row_group_size=1 << 22
    )
    with refused("too_large"):
        loading.read_run("bomb", "run")


def test_one_far_cell_does_not_take_all_memory():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "id", 1
    book.save("far.xlsx")
    with refused("too_large"):
        loading.read_run("far.xlsx", "run")


def test_brackets_in_text_are_not_nesting():
    assert read(ROW + b'{"id": "b", "text": "\\"' + b"[" * 999 + b'\\\\"}\n').rows.height == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b"Ticket\nalpha\nbeta\n"),
        ("a.txt", b"ticket\nt1\nt2\n"),
        ("a.txt", b"uid\nx\ny\n"),
    ],
)
def test_an_unusual_header_never_becomes_a_case(name, content):
    with refused("ambiguous_header", "line 1: .* could be a header"):
        read(content, name, loading.read_suite)
    assert loading.read_suite(name, id_field=content.split()[0].decode()).rows.height == 2


@pytest.mark.parametrize(
    "content", [b"q1\nq2\n", b'"q1"\r\n"q2"', b"ID\nq1\nq2\n", b'["q1", "q2"]']
)
def test_lists_of_ids(content):
    assert read(content, "ids.csv", loading.read_suite).rows["id"].to_list() == ["q1", "q2"]


def test_tsv_that_quotes_nothing_keeps_every_row():
    run = read(b'id\ttext\na\t"So, he said\nb\tfive feet 3"\n')
    assert run.rows["text"].to_list() == ['"So, he said', 'five feet 3"']


def test_data_that_says_id_is_not_a_header():
    Path("file").write_text("key,language,accuracy\na,en,1\nb,id,0\nc,fr,1\n")
    assert loading.read_run("file", "run", id_field="@position").rows.height == 3


@pytest.mark.parametrize(
    ("content", "column", "values"),
    [
        (b'{"a": "Paris", "b": "42"}', "text", ["Paris", "42"]),
        (b'{"a": "PASS", "b": "fail"}', "score", ["PASS", "fail"]),
        (b'{"a": [1, 0], "b": [0, 1]}', "score", [1, 0, 0, 1]),
    ],
)
def test_objects_keyed_by_id(content, column, values):
    assert read(content).rows[column].to_list() == values


def test_lists_of_documents_keyed_by_id_are_rankings():
    rows = read(b'{"a": ["d2", "d1"], "b": []}').rows
    assert rows["id"].to_list() == ["a", "b"]
    assert "items" in rows.columns


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_read_text(codec):
    assert read("a = '\u00e9'\r\n".encode(codec), reader=read_text) == "a = '\u00e9'\n"


def test_a_word_as_the_first_score_is_no_second_header():
    rows = read(b",id,score\nx,a,timeout\ny,b,1\nz,c,0\n").rows
    assert rows["score"].to_list() == ["timeout", "1", "0"]
