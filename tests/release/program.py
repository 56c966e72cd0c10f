"""A user's program, written against release d4516b4: every export and documented plug-in name.

It runs beside the files of `inputs.comparisons`, and prints what it saw as JSON. It may be adapted
only by an upgrade step that CHANGELOG.md gives.
"""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

import heldout
from heldout import Case, Cycle, Refusal, Report
from heldout.oracles import Oracle, Output, register
from heldout.readers import Reader, Source, Table, TableBuilder


@dataclass(frozen=True)
class Brief(Oracle):
    kind = "brief"
    version = 2
    reads = ("text",)
    expects = "answer"

    answer: str
    words: int = 5

    def grade(self, output: Output) -> float:
        return output.text.split()[-1] == self.answer and len(output.text.split()) <= self.words


@dataclass(frozen=True)
class Installed(Brief):
    kind = "installed"


def read_tally(source: Source) -> Table:
    with source.open() as stream:
        assert stream.read() == source.read()
    assert Path(source.path).name == "runs.tally"
    lines = [line.split() for line in source.read().decode().splitlines()[1:]]
    rows = [(n, {"id": c, "score": s}) for n, (arm, c, s) in enumerate(lines) if arm == source.pick]
    if not rows:
        raise Refusal("it has no such run", "Pick old or new.", source.name)
    return TableBuilder(source.name, source.options).extend(rows).table("Tally", notes=("Tallied",))


def read_marks(source: Source) -> Table:
    marks = source.document["marks"]
    rows = enumerate({"id": case, "mark": mark} for case, mark in marks.items())
    facts = {"metrics": {"mark": "mark"}, "default_metric": "mark", "planned": [*marks, "late"]}
    return TableBuilder(source.name, source.options).extend(rows).table("Marks", **facts)


TALLY = Reader("Tally", lambda source: source.head.startswith(b"TALLY\n"), read_tally, picks=True)
MARKS = Reader("Marks", detect=lambda s: "marks" in (s.first_record or {}), read=read_marks)
ENTRY_POINTS = """[heldout.oracles]
installed = __main__:Installed
[heldout.readers]
tally = __main__:TALLY
marks = __main__:MARKS
"""


def rows_of(name: str):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def brief(report: Report):
    return [report.id, report.verdict, report.primary.n, report.primary.delta, report.grader.name]


def plug_ins():
    register(Brief)
    runs = {arm: rows_of(f"{arm}.jsonl") for arm in ("old", "new")}
    lines = [f"{arm} {row['id']} {row['score']}\n" for arm, rows in runs.items() for row in rows]
    Path("runs.tally").write_text("TALLY\n" + "".join(lines))
    for arm, rows in runs.items():
        marks = {row["id"]: row["score"] for row in rows}
        Path(f"{arm}.marks").write_text(json.dumps({"marks": marks}))
    for oracle in ("brief:words=3", "brief:words=1", "installed"):
        yield brief(heldout.compare("old.jsonl", "new.jsonl", cases="cases.jsonl", oracle=oracle))
    yield brief(heldout.compare("runs.tally#old", "runs.tally#new"))
    yield brief(heldout.compare("old.marks", "new.marks"))
    try:
        heldout.compare("runs.tally#old", "runs.tally#other")
    except Refusal as refusal:
        yield [refusal.problem, refusal.remedy, refusal.where]


def oracles():
    """Each built-in kind, with its parameters. The candidate meets them and the baseline not."""
    kinds = [
        ({"kind": "exact", "expected": "yes"}, {"text": "Yes"}, {"text": " yes"}),
        ({"kind": "contains_all", "needles": ["a", "b"]}, {"text": "a"}, {"text": "B A"}),
        ({"kind": "contains_none", "needles": ["a"]}, {"text": "A"}, {"text": "b"}),
        ({"kind": "regex", "pattern": "^a+$"}, {"text": "ab"}, {"text": "aa"}),
        ({"kind": "number", "expected": 3, "tolerance": 0.5}, {"text": "4"}, {"text": "3.25"}),
        (
            {"kind": "fields", "expected": {"a": "x", "b": "y"}, "fields": ["a"], "k": 2},
            {"text": '{"a": "z"}'},
            {"text": '[{"a": "z"}, {"a": "X"}]'},
        ),
        ({"kind": "abstain", "expected_abstain": True}, {"abstained": False}, {"abstained": True}),
        ({"kind": "numeric", "at_least": 1, "at_most": 2}, {"value": 3}, {"value": 2}),
        (
            {"kind": "set_match", "expected_items": ["a", "b"], "forbidden_items": ["z"]}
            | {"min_recall": 0.5, "min_precision": 0.5},
            {"items": ["a", "z"]},
            {"items": ["a", "c"]},
        ),
        (
            {"kind": "ranked_recall", "expected_items": ["a", "b"], "k": 1, "min_recall": 0.5},
            {"items": ["c", "a"]},
            {"items": ["a", "c"]},
        ),
        (
            {"kind": "procedure", "max_turns": 3, "require_recovery": True},
            {"completed": True, "turns": 4, "recovered": True},
            {"completed": True, "turns": 3, "recovered": True},
        ),
    ]
    for oracle, old, new in kinds:
        cases = [{"id": "q", "oracle": oracle}]
        yield brief(heldout.compare([{"id": "q"} | old], [{"id": "q"} | new], cases=cases))


def splitting():
    ids = [f"q{k:03d}" for k in range(30)]
    yield [heldout.HELD_OUT_FRAC, heldout.HELD_OUT_SEED, isinstance(heldout.__version__, str)]
    yield sorted(heldout.compute_held_out_set(case_ids=ids))
    yield [heldout.is_held_out(case_id=case, full_corpus_case_ids=ids) for case in ids[:4]]
    cases = heldout.load_cases(
        path="keyed.jsonl", split="optimize", where={"topic": "a"}, limit=2, id_field="ticket"
    )
    yield [asdict(case) for case in cases]
    yield asdict(Case(id="q", input="in", expected="out", metadata={}))


def comparing():
    report = heldout.compare(
        baseline=pl.DataFrame(rows_of("old.jsonl")),
        candidate=rows_of("new.jsonl"),
        cases=Path("cases.jsonl"),
        id_field="id",
        trained_on=["q003"],
        include_text=True,
        metric="score",
        range=(0, 1),
        guard=["cost:25%"],
        slice="topic",
    )
    report.require_pass()
    report.save(path="saved.json")
    yield report.to_dict()
    yield Report.load(path="saved.json").to_dict() == json.loads(report.to_json())
    yield ["PASS" in text for text in (str(report), report.to_markdown(), report.to_html())]
    yield report.to_frame().sort("id").head(2).to_dicts()
    labels = {"cases": "judged.jsonl", "labels": ["labels.jsonl"], "trusted": "trusted.jsonl"}
    yield brief(heldout.compare("old-texts.jsonl", "new-texts.jsonl", **labels))
    try:
        heldout.compare("new.jsonl", "old.jsonl", metric="score").require_pass()
    except AssertionError:
        yield "no pass"
    runs = {name: f"{name}.jsonl" for name in ("old", "new", "third")}
    shared = {"cases": "cases.jsonl", "id_field": "id", "metric": "score"}
    ranking = heldout.rank(runs=runs, trained_on={"q003"}, **shared)
    ranking.save("ranking.html")
    yield [ranking.id, [(run.name, run.mean) for run in ranking.runs], ranking.to_dict()["n"]]
    for power in (
        heldout.power("old.jsonl", "new.jsonl", margin=0.1, **shared),
        heldout.power(gain=0.05, discordant=0.2, min_delta=0.01, looks=2),
    ):
        yield {name: getattr(power, name) for name in ("cases", "corpus", "gain", "threshold")}


def cycling():
    os.mkdir("project")
    Path("project/cases.jsonl").write_text(Path("cases.jsonl").read_text())
    plan = 'cycle = "one"\ncases = "cases.jsonl"\n[gate]\nmetric = "score"\nmin_cases = 5\n'
    Path("project/heldout.toml").write_text(plan)
    cycle = Cycle(folder="project", key_file=None, validation=0.3)
    cycle.seal(seen=False)
    yield [[case.id for case in side] for side in (cycle.train, cycle.validation)]
    old, new = rows_of("third.jsonl"), rows_of("new.jsonl")
    yield brief(cycle.compare(baseline=old, candidate=new, alpha=0.1))
    yield cycle.held_out_inputs()
    yield brief(cycle.gate(baseline=old, candidate=new))
    yield [getattr(cycle.status(), name) for name in ("cycle", "state", "looks_left", "verdict")]


if __name__ == "__main__":
    package = Path("site/mine-1.dist-info")
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    sys.path.append(str(package.parent.resolve()))
    parts = (plug_ins, oracles, splitting, comparing, cycling)
    print(json.dumps({part.__name__: list(part()) for part in parts}))
