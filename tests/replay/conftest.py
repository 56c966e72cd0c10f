"""A small synthetic evaluation that a test changes before it runs it."""

import hashlib
import itertools
import json
from pathlib import Path

import pytest

from support import write_jsonl

SALT = "beacon@" + "7" * 40


def producer(session):
    return {"lane": "bench", "runtime": "local", "model": None, "session": session}


def keys_on(held_out):
    for number in itertools.count():
        digest = hashlib.sha256(f"{SALT}|desk|t{number}".encode()).hexdigest()
        if (int(digest[:8], 16) % 100 < 20) == held_out:
            yield f"t{number}"


class World:
    """Twenty held-out cases: the candidate wins the first ten, and both arms pass the others."""

    def __init__(self, cli):
        self._cli = cli
        self._keys = {side: keys_on(side) for side in (True, False)}
        self.cases, self.ledger, self.labels, self.genome = [], [], [], None
        self.salt = ["--salt-source", SALT, "--salt-at", "2025-03-15T00:00:00Z"]
        self.baseline, self.changed = (self._outputs(arm) for arm in ("baseline", "candidate"))
        self.trained = self.experience()
        self.candidate = {
            "schema": "learning-candidate/v1",
            "id": "lc_lesson",
            "at": "2025-03-10T00:00:00Z",
            "producer": producer("author"),
            "evidence": [self.trained["id"]],
            "kind": "policy",
            "trigger": "consolidation_run",
            "claim": "Short answers are more often right.",
            "future_decision": "How long to make an answer.",
            "scope": {"repos": ["shop"]},
            "destination": {"repo": "shop", "path": "notes.md"},
            "promotion_class": "P8",
            "valid_from": "2025-03-10T00:00:00Z",
        }
        for number in range(20):
            self.add({"text": "no" if number < 10 else "yes"}, {"text": "yes"})

    @staticmethod
    def _outputs(arm):
        return {
            "schema": "eval-outputs/v1",
            "at": "2025-03-16T00:00:00Z",
            "producer": producer("runner"),
            "suite": "ops",
            "variant": arm,
            "variant_ref": f"git:{arm}",
            "outputs": {},
        }

    def experience(self, held_out=True, **fields):
        key = next(self._keys[held_out])
        self.ledger.append(
            {
                "schema": "estate-experience/v1",
                "id": "exp_" + hashlib.sha256(f"desk|{key}".encode()).hexdigest()[:16],
                "at": "2025-03-01T00:00:00Z",
                "observed_at": "2025-03-20T00:00:00Z",
                "source": {"kind": "desk", "key": key},
                "producer": producer("worker"),
                "repo": "shop",
                "task_kind": "triage",
                "outcome": {"immediate": "completed", "matured": None, "regression": False},
            }
            | fields
        )
        return self.ledger[-1]

    def add(self, baseline, candidate, anchor=None, **fields):
        """A case and its two outputs. None leaves an output out."""
        anchor = anchor or self.experience()
        name = f"case_{len(self.cases):06d}"
        self.cases.append(
            {
                "schema": "eval-case/v1",
                "id": name,
                "suite": "ops",
                "experience": anchor["id"],
                "split_key": anchor.get("split_key", f"desk|{anchor['source']['key']}"),
                "input_ref": f"ticket:{name}",
                "oracle": {"kind": "exact", "expected": "yes"},
                "layer": "system",
                "category": "task",
            }
            | fields
        )
        for arm, output in ((self.baseline, baseline), (self.changed, candidate)):
            if output is not None:
                arm["outputs"][name] = output
        return self.cases[-1]

    def add_genome(self, **fields):
        self.genome = {
            "schema": "candidate-genome/v1",
            "id": "gen_lesson",
            "at": "2025-03-11T00:00:00Z",
            "producer": producer("breeder"),
            "candidates": ["lc_lesson"],
            "training_evidence": {"experiences": [self.trained["id"]]},
            "parent": {"shop": "a1b2c3d"},
            "parent_genome": None,
            "changes": {},
        } | fields

    def add_labels(self, variant, labels=(), kind="llm_judge", session="judge", **fields):
        self.labels.append(
            {
                "schema": "eval-labels/v1",
                "at": "2025-03-17T00:00:00Z",
                "suite": "ops",
                "variant": variant,
                "evaluator": {"kind": kind, "runtime": "local", "session": session},
                "labels": dict(labels),
            }
            | fields
        )

    def write(self):
        """Write the files, and give the flags that name them."""
        flags = ["--cases", write_jsonl("cases.jsonl", self.cases)]
        flags += ["--experiences", write_jsonl("ledger.jsonl", self.ledger)]
        for name, content in {
            "baseline": self.baseline,
            "candidate-outputs": self.changed,
            "candidate": self.candidate,
            "genome": self.genome,
            "labels": self.labels,
        }.items():
            if content:
                Path(f"{name}.json").write_text(json.dumps(content), encoding="utf-8")
                flags += [f"--{name}", f"{name}.json"]
        return [*flags, *self.salt, "--at", "2025-03-21T00:00:00Z"]

    def run(self, *flags):
        return self._cli("replay", *self.write(), *flags)

    def refusal(self, *flags):
        result = self.run(*flags)
        assert (result.code, result.out) == (2, ""), result.err
        refused = json.loads(result.err)
        assert list(refused) == ["status", "error"] and refused["status"] == "refused"
        return refused["error"]


@pytest.fixture
def world(cli):
    return World(cli)
