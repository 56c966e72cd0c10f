"""What a seal costs, in memory and time, against like work without one. The cases are synthetic."""

import json
import os
import random
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from pyrage import x25519

from benchmarks.speed.timing import medians, once
from benchmarks.speed.workloads import Command

LONG_ROWS, VAULTED, DOUBLED = 20_000, 200_000, (2_000, 20_000)
_FILLER = "lorem ipsum dolor sit amet " * 370
_RUNS = ("baseline.jsonl", "candidate.jsonl")


def _write(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _write_runs(folder, count, more=lambda n, name: {}):
    rng = random.Random(0)
    for name, chance in zip(_RUNS, (0.6, 0.65), strict=True):
        rows = ({"id": f"q{n}", "score": int(rng.random() < chance)} for n in range(count))
        _write(folder / name, (row | more(n, name) for n, row in enumerate(rows)))


def _heldout(folder, *arguments):
    words = [sys.executable, "-m", "heldout", *arguments, "--format", "json"]
    return once(Command(f"heldout {arguments[0]}", words), folder)


@contextmanager
def _scratch():
    """A folder outside any project, with its own place for the copies that a ledger keeps."""
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.dict(os.environ, XDG_STATE_HOME=os.path.join(name, "state")),
    ):
        (folder := Path(name, "work")).mkdir()
        yield folder


def _plan(folder):
    (folder / "heldout.toml").write_text('cycle = "one"\ncases = "cases.jsonl"\n')


def _long_text(column, in_cases):
    """With long inputs in the cases too, the unsealed comparison is given those cases."""

    def text(n, name=""):
        return f"{n} {_FILLER}{'' if column == 'input' else name}."

    with _scratch() as folder:
        _write_runs(folder, LONG_ROWS, lambda n, name: {column: text(n, name)})
        asked = text if in_cases else "Question {}".format
        cases = ({"id": f"q{n}", "input": asked(n), "expected": n} for n in range(LONG_ROWS))
        _write(folder / "cases.jsonl", cases)
        plain = _heldout(folder, "compare", *_RUNS, *(("--cases", "cases.jsonl") * in_cases))
        _plan(folder)
        _heldout(folder, "seal")
        sealed = _heldout(folder, "compare", *_RUNS), _heldout(folder, "gate", *_RUNS)
    if sum(each.figures["primary"]["n"] for each in sealed) != plain.figures["primary"]["n"]:
        sys.exit("the two sides do not add up to all cases")
    return plain, *sealed


def memory(name, _root, repeats):
    """10 kB of text in each row of both runs."""
    for column, in_cases in (("output", False), ("trace", False), ("input", True)):
        plain, *sealed = medians(partial(_long_text, column, in_cases), repeats)
        compare, gate = (
            f"{each.megabytes:,.0f} MB, {each.megabytes / plain.megabytes:.2f}x, "
            f"{each.seconds:.1f} s"
            for each in sealed
        )
        print(
            f"{name:14} {column}: unsealed {plain.megabytes:,.0f} MB, {plain.seconds:.1f} s; "
            f"compare {compare}; gate {gate}",
            flush=True,
        )


def _vaulted():
    with _scratch() as folder:
        _write_runs(folder, VAULTED)
        cases = (
            {"id": f"q{n}", "input": f"What is the answer to question {n}?"}
            | {"expected": str(7 * n % 1000), "topic": f"t{n % 20}"}
            for n in range(VAULTED)
        )
        _write(folder / "cases.jsonl", cases)
        plain = _heldout(folder, "compare", *_RUNS, "--cases", "cases.jsonl")
        _plan(folder)
        recipient = str(x25519.Identity.generate().to_public())
        return plain, _heldout(folder, "seal", "--recipient", recipient)


def vault(name, _root, repeats):
    plain, sealing = medians(_vaulted, repeats)
    if sealing.figures["added"] != VAULTED or not sealing.figures["vault"]:
        sys.exit(f"{name}: not every case was sealed")
    print(
        f"{name:14} seal {sealing.seconds:.2f} s, {sealing.megabytes:,.0f} MB; compare --cases "
        f"{plain.seconds:.2f} s; time {sealing.seconds / plain.seconds:.1f}x",
        flush=True,
    )


def _doubled(count):
    """The second seal of cases that all have one prompt, after as many again have joined."""
    with _scratch() as folder:
        _plan(folder)
        for size in (count, 2 * count):
            cases = ({"id": f"q{n}", "input": "Name it.", "image": f"{n}.png"} for n in range(size))
            _write(folder / "cases.jsonl", cases)
            timing = _heldout(folder, "seal")
    if timing.figures["added"] != count:
        sys.exit(f"{timing.figures['added']} cases were new, not {count}")
    return timing


def doubling(name, _root, repeats):
    small, large = medians(lambda: list(map(_doubled, DOUBLED)), repeats)
    print(
        f"{name:14} {small.seconds:.2f} s; ten times the cases {large.seconds:.2f} s; "
        f"time {large.seconds / small.seconds:.1f}x",
        flush=True,
    )


MEASURES = {"seal-memory": memory, "seal-vault": vault, "seal-doubled": doubling}
