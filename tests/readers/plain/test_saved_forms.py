"""The same content gives the same report, in any plain format and however it was saved."""

import codecs
import csv
import gzip
import io
import json
import os
import random
import threading
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest

import heldout
import support
from heldout.core.findings import Refusal
from heldout.schema import loading

IDS = ["true", "TRUE", "007", "7", "1e3", "1000", "12345678901234567890", "12345678901234567891"]
IDS += ["NA", "null", "caf\u00e9", *(f"q{n}" for n in range(13))]
RUN = [
    {"id": case, "topic": "th\u00e9, " + "ab"[n % 2], "score": [0, 0.25, 1, 0.123456789012][n % 4]}
    for n, case in enumerate(IDS)
]
OTHER = [{"id": case, "score": 0.75} for case in IDS]
CASES = [
    {
        "id": case,
        "question": f'Say "{n}",\nplease',
        "answer": f"a{n}",
        "hard": n % 3 == 0,
        "level": n,
    }
    for n, case in enumerate(IDS)
]


def as_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_csv(rows, header=None, **form):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | form)
    writer.writerows([header or rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def as_xlsx(rows, above=()):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in [*above, list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


def as_parquet(rows):
    data = io.BytesIO()
    pl.DataFrame(rows).write_parquet(data)
    return data.getvalue()


def respelled(rows, spell):
    return [{k: spell(v) if type(v) is float else v for k, v in row.items()} for row in rows]


FORMATS = {
    "jsonl": as_jsonl,
    "json": lambda rows: json.dumps(rows, indent=1),
    "csv": as_csv,
    "tsv": lambda rows: as_csv(rows, delimiter="\t"),
    "xlsx": as_xlsx,
    "parquet": as_parquet,
    "gzip": lambda rows: gzip.compress(as_csv(rows).encode(), mtime=0),
}
VARIANTS = {
    "wrapped": lambda rows: json.dumps({"id": "run-7", "model": "m", "results": rows}),
    "keyed": lambda rows: json.dumps({row["id"]: row for row in rows}),
    "by column": lambda rows: pd.DataFrame(rows).to_json(double_precision=15),
    "split": lambda rows: pd.DataFrame(rows).to_json(orient="split", double_precision=15),
    "lists": lambda rows: json.dumps({key: [row[key] for row in rows] for key in rows[0]}),
    "jsonl bom": lambda rows: as_jsonl(rows).encode("utf-8-sig"),
    "jsonl joined": lambda rows: as_jsonl(rows[:5]) + "\ufeff" + as_jsonl(rows[5:]),
    "jsonl utf-16": lambda rows: as_jsonl(rows).encode("utf-16"),
    "jsonl crlf": lambda rows: "\r\n" + as_jsonl(rows).replace("\n", "\r\n\r\n"),
    "jsonl cr": lambda rows: as_jsonl(rows).replace("\n", "\r"),
    "jsonl unended": lambda rows: as_jsonl(rows).rstrip(),
    "gzip utf-16": lambda rows: gzip.compress(as_jsonl(rows).encode("utf-16")),
    "gzip parquet": lambda rows: gzip.compress(as_parquet(rows)),
    "utf-16 unmarked": lambda rows: as_csv(rows).encode("utf-16-be"),
    "utf-32": lambda rows: as_csv(rows).encode("utf-32"),
    "utf-32 unmarked": lambda rows: as_csv(rows).encode("utf-32-le"),
    "cp1252": lambda rows: as_csv(rows).encode("cp1252"),
    "crlf": lambda rows: as_csv(rows, lineterminator="\r\n"),
    "all quoted": lambda rows: codecs.BOM_UTF8 + as_csv(rows, quoting=csv.QUOTE_ALL).encode(),
    "bars": lambda rows: as_csv(rows, delimiter="|"),
    "decimal commas": lambda rows: as_csv(
        respelled(rows, lambda v: str(v).replace(".", ",")), delimiter=";"
    ),
    "sep line": lambda rows: "sep=;\n" + as_csv(rows, delimiter=";"),
    "title": lambda rows: "Results, third run\nModel:,m\n,,\n" + as_csv(rows),
    "header case": lambda rows: as_csv(rows, [f"{key.upper()} " for key in rows[0]]),
    "empty column": lambda rows: as_csv([row | {"": ""} for row in rows]) + ",,\n\n",
    "header again": lambda rows: as_csv(rows[:5]) + as_csv(rows[5:]),
    "pandas index": lambda rows: pd.DataFrame(rows).to_csv(),
    "xlsx title": lambda rows: as_xlsx(rows, [["Results"], []]),
}


def saved(content, name="file"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize("write", (FORMATS | VARIANTS).values(), ids=list(FORMATS | VARIANTS))
def test_every_form_gives_the_same_report(write):
    expected = heldout.compare(RUN, OTHER, cases=CASES, slice=["topic", "hard"])
    run, cases = saved(write(RUN), "run"), saved(write(CASES), "cases")
    found = heldout.compare(run, OTHER, cases=cases, slice=["topic", "hard"])
    assert found.primary.n == 24
    assert found.primary.baseline == pytest.approx(1.373456789012 / 4, abs=1e-14)
    assert found.id == expected.id


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, iter])
def test_frames_give_the_same_report(frame):
    cases = [case | {"metadata": {"lang": "en"}, "tags": ["a", "b"]} for case in CASES]
    expected = heldout.compare(saved(as_jsonl(RUN)), OTHER, cases=saved(as_jsonl(cases), "cases"))
    assert heldout.compare(frame(RUN), OTHER, cases=frame(cases)).id == expected.id


def test_frame_types_keep_their_values():
    frame = pl.DataFrame(
        {"id": [2**64 - 1], "score": [0.1], "topic": ["a"], "n": [3]},
        {"id": pl.UInt64, "score": pl.Float32, "topic": pl.Categorical, "n": pl.Int8},
    )
    (row,) = loading.read_run(frame, "run").rows.select("id", "score", "topic", "n").rows()
    assert row == ("18446744073709551615", 0.1, "a", 3)
    indexed = pd.DataFrame({"id": [1, 2], "score": pd.array([1, None], "Int64")}).set_index("id")
    assert loading.read_run(indexed, "run").rows["id", "score"].rows() == [("1", 1), ("2", None)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("keep", [True, False])
def test_records_come_back_as_the_file_had_them(format, keep):
    cases = [{"id": f"q{n}", "question": f"Why {n}?", "answer": "007"} for n in range(3)]
    assert loading.read_suite(saved(FORMATS[format](cases)), keep_records=keep).records() == cases


def test_nested_cases_come_back_from_parquet_and_csv():
    oracles = [{"kind": "exact", "expected": "x"}, {"kind": "regex", "pattern": "y"}]
    cases = [{"id": f"q{n}", "oracle": o, "metadata": {"k": n}} for n, o in enumerate(oracles)]
    flat = [{k: v if k == "id" else json.dumps(v) for k, v in case.items()} for case in cases]
    for content in (as_parquet(cases), as_csv(flat)):
        suite = loading.read_suite(saved(content), keep_records=True)
        assert suite.records() == cases
        assert suite.rows["oracle"][0] == '{"expected":"x","kind":"exact"}'


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("format", FORMATS)
def test_a_pipe_is_read_whole(format):
    os.mkfifo("pipe")
    writer = threading.Thread(target=saved, args=(FORMATS[format](RUN), "pipe"), daemon=True)
    writer.start()
    assert loading.read_run("pipe", "run").rows["id"].to_list() == sorted(IDS)
    writer.join()


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_file_gives_a_result_or_a_refusal(format):
    whole = Path(saved(FORMATS[format](RUN))).read_bytes()
    rng, refused = random.Random(format), 0
    for _ in range(int(os.environ.get("HELDOUT_MUTATIONS", 40))):
        data = bytearray(whole)
        at = rng.randrange(len(data))
        noise = rng.choice([b"", b'"', b"\n", b"\0", b",", b"[", b"\\ud800", rng.randbytes(2)])
        data[at : at + rng.choice([0, len(noise), 9, len(data)])] = noise
        try:
            assert heldout.compare(saved(data), OTHER).primary.n >= len(IDS)
            loading.read_suite("file", keep_records=True).records()
        except Refusal:
            refused += 1
    assert refused


@pytest.mark.parametrize("format", ["jsonl", "json", "xlsx", "parquet", "gzip"])
def test_a_cut_file_is_never_a_shorter_run(format):
    whole = Path(saved(FORMATS[format](RUN))).read_bytes()
    for end in range(1, len(whole) - 1, len(whole) // 25):
        if format != "jsonl" or b"\n" not in whole[end - 1 : end + 1]:
            with pytest.raises(Refusal):
                loading.read_run(saved(whole[:end]), "run")


def test_sheets_are_picked_by_name():
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    for name, score in (("old", 0), ("new", 1)):
        sheet = book.create_sheet(name)
        for row in ([], ["id", "model", "score"], ["a", "m", score], ["b", "n", "oops"]):
            sheet.append(row)
    book.save("runs.xlsx")
    assert loading.read_run("runs.xlsx#new#m", "run").rows["id", "score"].rows() == [("a", "1")]
    with support.refused("which_sheet", "the sheets 'old', 'new'.*runs.xlsx#old"):
        loading.read_run("runs.xlsx", "run")
    with support.refused("not_a_number", "runs.xlsx#old row 4: score of case 'b'"):
        heldout.compare("runs.xlsx#old", "runs.xlsx#new")
