import gzip
import lzma
from pathlib import Path

import pytest
from pyrage import x25519

from heldout import compute_held_out_set
from support import PUBLIC, needs_public, read_json, write_jsonl

TEXTS = {f"q{n:02d}": " ".join(f"zq{n}{letter}" for letter in "abcdefgh") for n in range(100)}
HELD = sorted(compute_held_out_set(TEXTS))
OPEN = sorted(set(TEXTS) - set(HELD))


def write_cases(texts=TEXTS):
    rows = [{"id": case, "input": text, "expected": f"zq {case}"} for case, text in texts.items()]
    return write_jsonl("cases.jsonl", rows)


def write_notes(*cases):
    Path("notes.md").write_text("".join(f"Remember {TEXTS[case]} too.\n" for case in cases))
    return "notes.md"


def test_held_out_against_optimize(cli):
    clean = cli("leaks", write_cases())
    assert clean.code == 0
    assert clean.out.startswith("No leaks of 20 held-out cases in 80 optimize cases.")
    copies = {OPEN[0]: TEXTS[HELD[0]].upper(), OPEN[1]: TEXTS[OPEN[2]]}
    result = cli("leaks", write_cases(TEXTS | copies), "--format", "json")
    assert result.code == 1
    assert result.json["leaks"] == [
        {"id": HELD[0], "kind": "normalized", "similarity": 1, "source": f"case {OPEN[0]}"}
    ]


def test_every_case_against_paths_without_showing_text(cli):
    write_jsonl("train.jsonl", [{"prompt": TEXTS[OPEN[0]] + " more"}])
    result = cli("leaks", write_cases(), "--against", write_notes(HELD[0]), "train.jsonl")
    assert result.code == 1
    assert result.out.startswith("2 of 100 cases found in 2 files: 1 near, 1 quoted.")
    assert "0.889  train.jsonl line 1" in result.out
    assert "zq" not in result.out + result.err
    assert cli(
        "leaks", "cases.jsonl", "--against", "train.jsonl", "--threshold", 0.9
    ).out.startswith("1 of 100 cases found in 1 file: 1 quoted.")


def test_a_folder_is_searched_without_the_cases_and_names_what_it_skips(cli):
    write_notes()
    Path("logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r")
    Path("old.txt.xz").write_bytes(lzma.compress(b"notes"))
    result = cli("leaks", write_cases(), "--against", ".")
    assert result.code == 0
    assert "logo.png: it is neither text nor a known table" in result.err


def test_a_scan_is_not_clean_while_a_damaged_file_may_hold_a_copy(cli):
    Path("train.jsonl.gz").write_bytes(gzip.compress(TEXTS["q00"].encode())[:-12])
    command = "leaks", write_cases(), "--against", write_notes(), "."
    assert cli(*command).code == 3
    assert cli(*command, "--accept", "unsearched_file").code == 0
    write_notes("q01")
    assert cli(*command).code == 1


def test_ids_cannot_act_on_a_terminal(cli):
    result = cli("leaks", write_cases({"a\x1b[2J": TEXTS["q00"]}), "--against", write_notes("q00"))
    assert "a\\x1b[2J" in result.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--against", "cases.jsonl"], "nothing to search"),
        (["--against", "absent"], "absent: it cannot be read"),
        (["--against"], "--against"),
        (["--field", "nope"], "no field 'nope'"),
        (["--threshold", "80"], "not a similarity"),
        (["--id-field", "input"], "would show"),
        (["--key-file", "key.txt"], "no vault"),
    ],
)
def test_refusals(cli, flags, message):
    result = cli("leaks", write_cases(), *flags)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert "zq" not in result.err


@pytest.mark.parametrize(
    "content",
    [
        '{"id": 1, "input": "a"}\n"zq is a secret"\n',
        '{"id": 1, "input": "a"}\n{"zq is it": 1, "zq is it": 2}\n',
        "zq is a secret,label\nzq is another,label\n",
        "zq isn't a secret\nzq is another\n",
    ],
)
def test_a_bad_file_of_cases_is_not_quoted(cli, content):
    Path("cases").write_text(content)
    result = cli("leaks", "cases")
    assert result.code == 2
    assert "zq" not in result.err


def test_chat_cases_without_ids(cli):
    rows = [{"messages": [{"role": "user", "content": text}]} for text in TEXTS.values()]
    write_jsonl("chats.jsonl", rows)
    result = cli("leaks", "chats.jsonl", "--against", write_notes("q02"), "--format", "json")
    assert [leak["id"] for leak in result.json["leaks"]] == ["3"]
    assert "numbered from 1" in result.err


@needs_public
def test_the_known_copies_in_banking77(cli):
    folder = PUBLIC / "banking77-overlap"
    known = read_json(folder / "expected.json")["computed"]["casefold_alphanumeric_tokens"]
    result = cli(
        "leaks", folder / "test.csv", "--against", folder / "train.csv", "--format", "json"
    )
    copies = [leak for leak in result.json["leaks"] if leak["kind"] in ("exact", "normalized")]
    assert [int(leak["id"]) - 1 for leak in copies] == known["test_row_indexes"]


def seal(cli, *flags):
    write_cases()
    Path("heldout.toml").write_text('cycle = "one"\ncases = "cases.jsonl"\n')
    assert cli("seal", *flags).code == 0


def test_under_a_seal_only_held_out_inputs_are_looked_for(cli):
    seal(cli)
    write_notes(HELD[0], OPEN[0])
    result = cli("leaks", "cases.jsonl", "--against", ".", "--format", "json")
    assert [leak["id"] for leak in result.json["leaks"]] == [HELD[0]]
    guess = cli("leaks", "cases.jsonl", "--against", ".", "--field", "expected")
    assert guess.code == 2
    assert "only the input of sealed cases" in guess.err


def test_a_vault_opens_with_a_key_file_or_the_environment(cli, monkeypatch, tmp_path_factory):
    identity = x25519.Identity.generate()
    seal(cli, "--recipient", identity.to_public())
    Path("cases.jsonl").unlink()
    command = (
        "leaks",
        "cases.jsonl",
        "--against",
        write_notes(HELD[0], OPEN[0]),
        "--format",
        "json",
    )
    assert cli(*command).code == 2
    key = tmp_path_factory.mktemp("keys") / "key.txt"
    key.write_text(str(identity))
    result = cli(*command, "--key-file", key)
    assert [leak["id"] for leak in result.json["leaks"]] == [HELD[0]]
    assert "zq" not in result.out + result.err
    monkeypatch.setenv("HELDOUT_KEY", str(identity))
    assert cli(*command).json == result.json


def test_a_ragas_test_set_is_numbered_since_its_ids_would_be_its_questions(cli):
    rows = [
        {"user_input": text, "reference_contexts": ["x"], "reference": "y", "synthesizer_name": "s"}
        for text in TEXTS.values()
    ]
    write_jsonl("testset.jsonl", rows)
    flags = "--field", "user_input", "--against", write_notes("q02"), "--format", "json"
    assert [leak["id"] for leak in cli("leaks", "testset.jsonl", *flags).json["leaks"]] == ["3"]
