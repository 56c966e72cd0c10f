"""Provenance and receipts. Keys are made by OpenSSH, and signatures are checked by OpenSSL."""

import base64
import gzip
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from heldout import compare
from support import FIXTURES, pair_of, read_json, write_jsonl

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")

RUNS = ("old.jsonl", "new.jsonl")
SIGNED = ("--out", "r.json", "--sign", "key")


def keygen(name, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", name], check=True)


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def statement(path="r.json.receipt"):
    return json.loads(base64.b64decode(read_json(path)["payload"]))


def subjects():
    return {each["name"]: each["digest"]["sha256"] for each in statement()["subject"]}


@pytest.fixture(autouse=True)
def files(_isolated):
    old, new = pair_of(60, 0, 40)
    write_jsonl("old.jsonl", old)
    write_jsonl("new.jsonl", new)
    write_jsonl("cases.jsonl", [{"id": row["id"], "input": f"ask {row['id']}"} for row in old])
    keygen("key")


@pytest.fixture
def signed(cli):
    assert cli("compare", *RUNS, "--cases", "cases.jsonl", *SIGNED).code == 0


def test_provenance_has_the_digest_of_the_bytes_as_given():
    Path("new.gz").write_bytes(gzip.compress(Path("new.jsonl").read_bytes()))
    found = compare("old.jsonl", "new.gz").to_dict()["provenance"]
    assert found["baseline"]["sha256"] == sha256("old.jsonl")
    assert found["candidate"] == {
        "name": "new.gz",
        "sha256": sha256("new.gz"),
        "format": "JSONL",
        "model": None,
        "grader": None,
    }


def test_a_folder_has_the_digest_of_its_listing():
    lines = Path("new.jsonl").read_text().splitlines(keepends=True)
    Path("run/more").mkdir(parents=True)
    for name, part in (("z.jsonl", lines[:50]), ("more/a.jsonl", lines[50:]), (".hidden", "x")):
        Path("run", name).write_text("".join(part))
    listing = "".join(f"{sha256(f'run/{name}')}  {name}\n" for name in ("more/a.jsonl", "z.jsonl"))
    made = compare("old.jsonl", "run").provenance.candidate.sha256
    assert made == hashlib.sha256(listing.encode()).hexdigest()


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs /dev/fd")
def test_a_pipe_has_the_digest_of_what_came_through():
    reading, writing = os.pipe()
    os.write(writing, Path("new.jsonl").read_bytes())
    os.close(writing)
    made = compare("old.jsonl", f"/dev/fd/{reading}").provenance.candidate.sha256
    os.close(reading)
    assert made == sha256("new.jsonl")


def test_a_run_saved_another_way_keeps_the_id_and_verifies(cli, signed):
    rows = map(json.loads, Path("new.jsonl").read_text().splitlines())
    Path("other.csv").write_text("id,score\n" + "".join(f"{r['id']},{r['score']}\n" for r in rows))
    assert cli("verify", "r.json", "old.jsonl", "other.csv").code == 0


def test_a_receipt_names_the_report_and_every_input(cli, signed):
    assert subjects() == {name: sha256(name) for name in ("r.json", *RUNS, "cases.jsonl")}
    assert statement()["_type"] == "https://in-toto.io/Statement/v1"
    assert cli("verify", "r.json", *RUNS, "--signer", "key.pub").code == 0
    for name in (*RUNS, "cases.jsonl"):
        Path(name).unlink()
    result = cli("verify", "r.json", "--signer", "key.pub", "--format", "json")
    assert (result.code, result.json["report"]) == (0, read_json("r.json")["id"])
    assert result.json["signer"] in subprocess.getoutput("ssh-keygen -lf key.pub").split()


@pytest.mark.skipif("OpenSSL 3" not in subprocess.getoutput("openssl version"), reason="OpenSSL")
def test_openssl_accepts_the_signature(signed):
    envelope = read_json("r.json.receipt")
    kind, payload = envelope["payloadType"], base64.b64decode(envelope["payload"])
    assert kind == "application/vnd.in-toto+json"
    raw = base64.b64decode(Path("key.pub").read_text().split()[1])[-32:]
    Path("key.der").write_bytes(bytes.fromhex("302a300506032b6570032100") + raw)  # RFC 8410
    Path("sig").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
    check = "openssl pkeyutl -verify -pubin -keyform DER -inkey key.der -rawin -in m -sigfile sig"
    for body, code in ((payload, 0), (payload.replace(b"pass", b"fail"), 1)):
        Path("m").write_bytes(f"DSSEv1 {len(kind)} {kind} {len(body)} ".encode() + body)
        assert subprocess.run(check.split(), capture_output=True).returncode == code


def test_the_stored_sample_verifies(cli):
    folder = FIXTURES / "formats" / "heldout-receipt-v1"
    assert cli("verify", folder / "report.json", "--signer", folder / "key.pub").code == 0


def edit(path, old, new):
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new))


def forge():
    """An edited report, and a statement to match it under the old signature."""
    before = sha256("r.json")
    edit("r.json", b'"pass"', b'"fail"')
    envelope = read_json("r.json.receipt")
    payload = json.dumps(statement()).replace(before, sha256("r.json"))
    envelope["payload"] = base64.b64encode(payload.encode()).decode()
    Path("r.json.receipt").write_text(json.dumps(envelope))


@pytest.mark.parametrize(
    ("spoil", "field"),
    [
        (lambda: edit("r.json", b'"pass"', b'"fail"'), "report"),
        (lambda: edit("r.json", b"old.jsonl", b"any.jsonl"), "report"),
        (lambda: shutil.copy("old.jsonl", "r.json"), "report"),
        (lambda: os.remove("r.json.receipt"), "receipt"),
        (lambda: Path("r.json.receipt").write_text("[]"), "receipt"),
        (lambda: Path("r.json.receipt").write_bytes(b"\0\xff"), "receipt"),
        (
            lambda: edit("r.json.receipt", b'"signatures": [', b'"signatures": [], "x": ['),
            "signature",
        ),
        (lambda: (keygen("other"), shutil.copy("other.pub", "key.pub")), "signature"),
        (forge, "signature"),
    ],
)
def test_what_was_not_signed_does_not_verify(cli, signed, spoil, field):
    spoil()
    for runs in ((), RUNS):
        result = cli("verify", "r.json", *runs, "--signer", "key.pub", "--format", "json")
        assert (result.code, [each["field"] for each in result.json["differences"]]) == (1, [field])


def test_a_good_receipt_does_not_excuse_other_runs(cli, signed):
    result = cli("verify", "r.json", *reversed(RUNS), "--signer", "key.pub")
    assert result.code == 1 and result.out.startswith("Not verified")


def test_keys_work_as_people_store_them(cli):
    keygen("other")
    Path("key").write_bytes(Path("key").read_bytes().strip().replace(b"\n", b"\r\n"))
    team = f"# the team\n{Path('other.pub').read_text()}{Path('key.pub').read_text()}"
    Path("team.keys").write_text(team, encoding="utf-8-sig")
    assert cli("compare", *RUNS, *SIGNED).code == 0
    assert cli("verify", "r.json", "--signer", "team.keys").code == 0


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        (lambda: "absent", "absent"),
        (lambda: "key.pub", "public key"),
        (lambda: "old.jsonl", "no SSH private key"),
        (lambda: keygen("k", "ecdsa") or "k", "not an Ed25519"),
        (lambda: keygen("k", passphrase="several words") or "k", "passphrase"),
        (lambda: Path("key").read_text(), "path of a key file"),
    ],
)
def test_a_bad_key_is_refused_and_never_shown(cli, key, problem):
    result = cli("compare", *RUNS, "--out", "r.json", "--sign", key())
    assert result.code == 2 and problem in result.err
    assert Path("key").read_text().splitlines()[2] not in result.err
    assert not Path("r.json").exists()


@pytest.mark.parametrize(
    "line",
    [
        "compare old.jsonl new.jsonl --sign key --out r.html",
        "verify r.json",
        "verify r.json old.jsonl --signer key.pub",
        "verify r.json --signer key",
        "verify r.json --signer old.jsonl",
        "verify absent.json --signer key.pub",
    ],
)
def test_what_cannot_be_asked_is_refused(cli, signed, line):
    assert cli(*line.split()).code == 2


def seal(cli, plan, *flags):
    Path("heldout.toml").write_text(f'cycle = "c"\ncases = "cases.jsonl"\n{plan}\n')
    assert cli("seal", *flags).code == 0


def test_a_bad_key_spends_no_look(cli):
    seal(cli, "")
    assert cli("gate", *RUNS, "--out", "r.json", "--sign", "key.pub").code == 2
    assert cli("status", "--format", "json").json["looks_left"] == 1
    assert cli("gate", *RUNS, *SIGNED).code == 0
    assert subjects().items() >= {name: sha256(name) for name in ("r.json", *RUNS)}.items()


@pytest.mark.parametrize(
    ("plan", "flags", "line"),
    [
        ("", (), "compare old.jsonl new.jsonl --cases cases.jsonl"),
        ("looks = 2", (), "gate new.jsonl old.jsonl"),
        ("lasting = true", (), "gate old.jsonl new.jsonl"),
        ("", ("--recipient", "key.pub"), "gate old.jsonl new.jsonl --key-file key"),
    ],
)
def test_no_digest_can_confirm_a_guess_at_what_a_seal_hides(cli, plan, flags, line):
    digests = [sha256(name) for name in (*RUNS, "cases.jsonl")]
    seal(cli, plan, *flags)
    assert cli(*line.split(), *SIGNED).code in (0, 1)
    assert list(subjects()) == ["r.json"]
    assert not [digest for digest in digests if digest in Path("r.json").read_text()]
    assert cli("verify", "r.json", "--signer", "key.pub").code == 0


def test_a_run_starts_no_command_with_a_bad_key_and_names_the_cases_as_it_read_them(cli):
    before = sha256("cases.jsonl")
    Path("arm.py").write_text(
        "import shutil, sys\nshutil.copy('new.jsonl', sys.argv[1])\n"
        "open('cases.jsonl', 'a').write('\\n')\n"
    )
    arms = (
        "--against",
        "old.jsonl",
        "--candidate",
        shlex.join([sys.executable, "arm.py", "{out}"]),
    )
    line = ("run", "--cases", "cases.jsonl", *arms, "--no-early-stop", "--out", "r.json", "--sign")
    assert (cli(*line, "key.pub").code, sha256("cases.jsonl")) == (2, before)
    assert cli(*line, "key").code == 0
    assert (subjects()["cases.jsonl"], subjects()["old.jsonl"]) == (before, sha256("old.jsonl"))
    assert cli("verify", "r.json", "--signer", "key.pub").code == 0


def test_a_look_that_runs_the_arms_tells_nothing_of_their_results_files(cli):
    Path("arm.py").write_text(
        "import json, sys\n"
        "rows = [json.loads(line) for line in open(sys.argv[2])]\n"
        "said = {'score': int(sys.argv[1]), 'model': 'smuggled ' + rows[0]['input']}\n"
        "with open(sys.argv[3] + '/out.jsonl', 'w') as out:\n"
        "    out.writelines(json.dumps({'id': row['id']} | said) + '\\n' for row in rows)\n"
    )
    arm = shlex.join([sys.executable, str(Path("arm.py").resolve())])
    old, new = (json.dumps(f"{arm} {score} {{cases}} {{out}}") for score in (0, 1))
    seal(cli, f"[run]\nbaseline = {old}\ncandidate = {new}")
    assert cli("gate", "--run", *SIGNED).code == 0
    assert list(subjects()) == ["r.json"]
    assert "smuggled" not in Path("r.json").read_text()
