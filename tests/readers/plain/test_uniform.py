"""The fast path gives what the careful path gives, or leaves the block to it."""

import csv
import io
import json
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heldout.core.findings import Refusal
from heldout.readers import TableBuilder, columns, source
from heldout.readers.plain import json_lines
from heldout.schema import loading
from support import refused

TEXT = st.text('ab ,;"\\:{}\t\n\r\0\u00e9\u2028\ufeff\U0001f600', max_size=5)
VALUES = [TEXT, st.booleans(), st.integers(-(10**19), 10**19), st.integers(0, 9), st.floats()]
NOISE = ["", '"', ",", "\n", "\r", " ", "}", "-", "0", ".5", ', "a": 1', "\\ud800", "\n,,\n"]


def outcome(smallest, block):
    with (
        mock.patch.object(json_lines, "SMALLEST", smallest),
        mock.patch.object(source, "_BLOCK", block),
    ):
        try:
            rows = loading.read("file", "run", source.ReadOptions()).rows
        except Refusal as refusal:
            return str(refusal)
    return repr({c.name: c.to_list() for c in rows if c.null_count() < len(c)})


def require_agreement(text, data):
    if data.draw(st.booleans()):
        at = data.draw(st.integers(0, len(text)))
        text = (
            text[:at]
            + data.draw(st.sampled_from(NOISE))
            + text[at + data.draw(st.integers(0, 1)) :]
        )
    Path("file").write_bytes(text.encode())
    block = data.draw(st.sampled_from([60, 1 << 20]))
    assert outcome(0, block) == outcome(1 << 30, block)


@settings(max_examples=120)
@given(st.data())
def test_both_paths_agree_on_jsonl(data):
    a, b = (data.draw(st.sampled_from(VALUES)) for _ in range(2))
    inner = st.none() | st.fixed_dictionaries({"k": b})
    row = st.tuples(TEXT, a, st.none() | b, inner)
    rows = [
        dict(zip(("id", "a", "b", "metadata"), values, strict=True))
        for values in data.draw(st.lists(row, min_size=2, max_size=5))
    ]
    ascii = data.draw(st.booleans())
    require_agreement("".join(json.dumps(row, ensure_ascii=ascii) + "\n" for row in rows), data)


@settings(max_examples=120)
@given(st.data())
def test_both_paths_agree_on_csv(data):
    cell = st.text('ab1 ,;"#\\\u00e9', max_size=3) | data.draw(
        st.sampled_from([st.just("x"), TEXT])
    )
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=data.draw(st.sampled_from(",;\t")),
        lineterminator=data.draw(st.sampled_from(["\n", "\r\n"])),
        quoting=data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    writer.writerows(
        [("id", "b", "a"), *data.draw(st.lists(st.tuples(cell, cell, cell), max_size=5))]
    )
    require_agreement(text.getvalue(), data)


@settings(max_examples=120)
@given(st.data())
def test_both_paths_agree_on_flat_jsonl_without_escapes(data):
    text = st.text("ab ,:{}#\u00e9\u2028\ufeff", max_size=3)
    a, b = (data.draw(st.sampled_from([text, *VALUES[1:]])) for _ in range(2))
    rows = data.draw(st.lists(st.tuples(a, text, b | st.none()), min_size=2, max_size=5))
    end = data.draw(st.sampled_from(["\n", "\r\n"]))
    lines = (json.dumps({"a": a, "id": case, "b": b}, ensure_ascii=False) for a, case, b in rows)
    require_agreement(end.join(lines) + data.draw(st.sampled_from(["", end])), data)


@pytest.fixture(autouse=True)
def _small_blocks_take_it_too(monkeypatch):
    monkeypatch.setattr(json_lines, "SMALLEST", 1 << 15)


def test_regular_files_take_the_fast_path(monkeypatch):
    monkeypatch.setattr(TableBuilder, "add", None)
    Path("a").write_text('{"id": "a", "score": 0.5, "metadata": {"k": true}}\n' * 2000)
    Path("b").write_bytes(b"id,t\r\n" + b'a,"x,\n\n""y"\r\n' * 4000)
    assert loading.read("a", "run", source.ReadOptions()).rows.row(1) == (2, "a", True, 0.5)
    assert loading.read("b", "run", source.ReadOptions()).rows.row(1) == (5, "a", 'x,\n\n"y')


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "x", "score": 0, "score": 1}', "the key 'score' appears twice"),
        ('{"id": "x", "score": 0}{"id": "y", "score": 1}\n', "a second row starts"),
        ('{"id": "x", "sco', "the JSON is cut off"),
    ],
)
def test_a_fault_deep_in_a_regular_file_is_named(line, message):
    Path("file").write_text('{"id": "a", "score": 1}\n' * 3000 + line)
    with refused("bad_json", f"file line 3001: {message}"):
        loading.read_run("file", "run")


def test_a_column_may_change_its_type_in_a_later_block(monkeypatch):
    monkeypatch.setattr(source, "_BLOCK", 1 << 16)
    lines = [f'{{"id": {n}, "score": 1}}\n' for n in range(9000)]
    Path("file").write_text("".join(lines) + '{"id": "007", "score": 0.5}\n')
    rows = loading.read_run("file", "run").rows
    assert rows.sort(columns.PLACE)["id", "score"].gather([7, -1]).rows() == [
        ("7", "1"),
        ("007", "0.5"),
    ]


@pytest.mark.parametrize("start", ["x^2", "x\x01", "x\u0680"])
def test_a_block_that_starts_like_a_zlib_stream_is_text(monkeypatch, start):
    monkeypatch.setattr(source, "_BLOCK", 1 << 15)
    ids = [f"{start}+{n:04d}" for n in range(6000)]
    for text in (
        "id,score\n" + "".join(f"{case},1\n" for case in ids),
        "".join(f"{case} Q0 d 1 1 t\n" for case in ids),
    ):
        Path("file").write_bytes(text.encode())
        assert loading.read_run("file", "run").rows["id"].to_list() == ids


@pytest.mark.parametrize(
    "fault",
    [
        "",
        "\t",
        "\n",
        "\\x",
        "\\ud800",
        "\\ud83d\\ude00",
        '\\"',
        '\\\\"',
        '", "text": "',
        '"}{"a": "',
    ],
)
def test_both_paths_agree_on_long_text(fault):
    long = "word " * 100
    line = '{{"id": "a", "text": "{}"}}\n'.format
    Path("file").write_text(line(long) * 50 + line(long + fault + long))
    assert outcome(0, 1 << 20) == outcome(1 << 30, 1 << 20)
