import io
from pathlib import Path

import cycles
import pytest

import support
from heldout.storage.files import write_all
from support import FIXTURES, pair_of, write_jsonl

SAMPLE = FIXTURES / "formats" / "heldout-report-v1.json"
SUFFIXES = {"text": "txt", "json": "json", "markdown": "md", "html": "html", "junit": "xml"}
EVERY_OUT = [f"--out=r.{suffix}" for suffix in SUFFIXES.values()]


@pytest.fixture
def runs():
    return [
        write_jsonl(f"{arm}.jsonl", [row | {"text": "private words"} for row in rows])
        for arm, rows in zip(("old", "new"), pair_of(0, 12, 20), strict=True)
    ]


def files_with(text):
    return {path.name for path in Path().glob("r.*") if text in path.read_text()}


def test_a_saved_report_redraws_every_format_exactly(cli, runs):
    assert cli("compare", *runs, "--include-text", *EVERY_OUT).code == 1
    assert len(files_with("private words")) == 5
    for format, suffix in SUFFIXES.items():
        redrawn = cli("report", "r.json", "--include-text", "--format", format)
        assert (redrawn.code, redrawn.out) == (1, Path(f"r.{suffix}").read_text())


def test_only_html_holds_text_unasked(cli, runs):
    assert "private words" not in cli("compare", *runs, *EVERY_OUT).out
    assert files_with("private words") == {"r.html"}
    assert "private words" in cli("compare", *runs, "--format", "html").out


def test_redrawing_keeps_saved_text_to_html(cli):
    assert cli("report", SAMPLE, *EVERY_OUT).code == 0
    assert files_with("What is 7") == {"r.html"}
    refused = cli("report", "r.json", "--include-text")
    assert refused.code == 2 and "finds no inputs or outputs" in refused.err


def test_a_ranking_is_redrawn_in_all_formats_or_none(cli):
    ranking = SAMPLE.with_name("heldout-ranking-v1.json")
    assert cli("report", ranking, *EVERY_OUT).code == 2
    assert not list(Path().iterdir())
    assert cli("report", ranking, *EVERY_OUT[:-1]).code == 0
    assert len(files_with("medium")) == 4


def test_a_report_is_not_written_over_itself(cli):
    Path("r.json").write_bytes(SAMPLE.read_bytes())
    assert cli("report", "r.json", "--out", "r.json").code == 2
    assert Path("r.json").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("saved", ["absent.json", ".", "old.jsonl"])
def test_what_is_no_report_is_refused(cli, runs, saved):
    result = cli("report", saved)
    assert (result.code, result.out) == (2, "")
    assert f"refused. {saved}" in result.err


@pytest.mark.parametrize("unwritable", ["folder.md", "absent/last.md"])
def test_a_failed_write_leaves_every_file_as_it_was(unwritable):
    Path("kept.md").write_text("earlier")
    Path("folder.md").mkdir()
    with support.refused("cannot_write", f"{unwritable}: it cannot be written"):
        write_all({"kept.md": "later", "new.md": "later", unwritable: "later"})
    assert Path("kept.md").read_text() == "earlier"
    assert {path.name for path in Path().iterdir()} == {"kept.md", "folder.md"}


def test_one_case_is_shown_in_full(cli):
    long = "first line\n" + "word " * 2000 + "middle" + " word" * 2000 + "\n\x1b[2Jlast line"
    runs = [
        write_jsonl(f"{n}.jsonl", [row | {"text": long} for row in rows])
        for n, rows in enumerate(pair_of(0, 12, 20))
    ]
    for case, moved in (("q003", "regressed: pass -> fail"), ("q013", "tied: pass -> pass")):
        result = cli("compare", *runs, "--case", case, "--out", "r.json")
        assert result.code == 1 and result.out.startswith(f"Case {case} {moved}\n")
        assert result.out.count("middle") == result.out.count("\n    \\x1b[2Jlast line") == 2
    assert not files_with("first line")
    assert cli("compare", *runs, "--case=q003", "--format=json").json["candidate_output"] == long
    assert cli("compare", *runs, "--case", "q999").code == 2


def test_a_saved_report_shows_a_case_that_it_lists(cli):
    assert "What is 7" in cli("report", SAMPLE, "--case", "q07").out
    assert "lists no case" in cli("report", SAMPLE, "--case", "q01").err


def test_a_sealed_case_is_as_unknown_as_any_other(cli):
    cycles.sealed(cli)
    line = ("compare", "base.jsonl", "good.jsonl", "--case")
    assert cli(*line, cycles.OPEN[1]).out.startswith(f"Case {cycles.OPEN[1]} improved")
    hidden, unknown = cli(*line, cycles.HELD[1]), cli(*line, "none")
    assert (hidden.code, hidden.err.replace(cycles.HELD[1], "none")) == (2, unknown.err)


def test_markdown_is_printed_as_utf8_under_any_code_page(cli, monkeypatch):
    for name, score in (("a.jsonl", 0), ("b.jsonl", 1)):
        write_jsonl(name, [{"id": f"caf\u00e9-\u4e2d-{n}", "score": score} for n in range(30)])
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\r\n")
    monkeypatch.setattr("sys.stdout", stdout)
    assert cli("compare", "a.jsonl", "b.jsonl", "--format", "markdown").code == 0
    printed = stdout.buffer.getvalue()
    assert b"caf\xc3\xa9-\xe4\xb8\xad-0" in printed and b"\r" not in printed
