"""What the tests share: where data lives, and small builders of runs."""

import gzip
import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import heldout

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

# The long logs are stored packed, and tests read them as their harnesses wrote them.
_UNPACKED = tempfile.TemporaryDirectory(prefix="heldout-logs-")
LOGS = Path(shutil.copytree(FIXTURES / "harness-logs", Path(_UNPACKED.name, "harness-logs")))
for packed in list(LOGS.rglob("*.json.gz")):
    packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()

# Published results that may not be copied into this repository. Tests that need them skip.
PUBLIC = Path(os.environ.get("HELDOUT_PUBLIC_DATA", ROOT.parent / "shared" / "data" / "public"))
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public data sets are absent")


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return Path(path)


def run_of(scores, **columns):
    """Rows q000, q001, ... with these scores, and further columns of the same length."""
    return [
        {"id": f"q{n:03d}", "score": score} | {name: cells[n] for name, cells in columns.items()}
        for n, score in enumerate(scores)
    ]


def pair_of(wins, losses, ties):
    """A baseline and a candidate with yes/no scores: first the wins, then the losses."""
    tied = [n % 2 for n in range(ties)]
    return run_of([0] * wins + [1] * losses + tied), run_of([1] * wins + [0] * losses + tied)


def codes(notes):
    return [note.code for note in notes]


@contextmanager
def refused(code, match=None):
    """Expect a refusal with this code. `match` is for a value or a place that it must name."""
    with pytest.raises(heldout.Refusal, match=match) as caught:
        yield caught
    assert caught.value.code == code
