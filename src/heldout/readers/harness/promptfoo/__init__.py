"""promptfoo's rows as one arm's table. JSON, JSONL and CSV give a case the same id."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from heldout.core.findings import Finding
from heldout.readers import cells
from heldout.readers.harness import support
from heldout.readers.jsontext import embedded
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

NAME = "promptfoo"


class System(NamedTuple):
    """One prompt under one provider. `number` is promptfoo's promptIdx."""

    number: int
    provider: str
    prompt: str


class Totals(NamedTuple):
    """What promptfoo counted for one arm. `score` is a sum."""

    runs: int
    passed: int
    score: float | None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One arm's go at one test. Each repeat of a test has a `position` of its own."""

    place: int
    position: int
    arm: System
    description: str | None
    variables: Mapping[str, Any]
    result: Record
    metadata: Mapping[str, Any] = field(default_factory=dict)
    judges: frozenset[tuple[str, str]] = frozenset()
    repeat: int = 1  # How often its test was to be run, as far as the file says.

    @cached_property
    def given(self) -> dict[str, str]:
        """The test's own variables, spelt the same whether they came from JSON or from CSV."""
        texts = {name: _spelt(value) for name, value in self.variables.items() if is_own(name)}
        return {name: text for name, text in texts.items() if text}


def is_own(name: str) -> bool:
    """Whether the user wrote this variable or field, rather than promptfoo during the run."""
    return not name.startswith("_") and name not in ("sessionId", "sessionIds")


def _spelt(value: Any) -> str:
    return (cells.text_of(embedded(value)) or "").replace("\r\n", "\n").strip()


def scores_of(success: bool | None, score: Any, named: Mapping[str, Any]) -> Record:
    own = {"success": success, "score": score}
    return own | {support.score_name(name, own): value for name, value in named.items()}


def _ids(attempts: Sequence[Attempt], id_fields: Sequence[str]) -> tuple[list[str], bool]:
    """Each attempt's case id, and whether those are only positions."""
    given = [attempt.given for attempt in attempts]
    candidates: Iterable[list[str | None]] = (
        [attempt.description if name is None else attempt.given.get(name) for attempt in attempts]
        for name in ("id", None, *id_fields)
    )
    for labels in candidates:
        if support.identifies(labels, given):
            return [str(label).strip() for label in labels], False
    if any(given):
        return [support.digest(variables) for variables in given], False
    return [str(attempt.position + 1) for attempt in attempts], True


def _pick(source: Source, attempts: Sequence[Attempt]) -> System | None:
    """The arm that is wanted. A suite needs none, since the arms share their tests."""
    arms = sorted({attempt.arm for attempt in attempts})
    if not arms or (source.pick is None and source.options.role == "suite"):
        return None
    labels = [f"{arm.provider}/{arm.prompt}" for arm in arms]
    counts = Counter(labels)
    choices, named = {}, {}
    for arm, label in zip(arms, labels, strict=True):
        # A prompt without a label goes by its whole text, which is no name to type.
        usable = counts[label] == 1 and len(label) <= 80 and label.isprintable()
        name = label if usable else str(arm.number)
        name = name if name not in named else f"{name}/{label}"
        named[name] = arm
        choices[name] = support.spellings(arm.provider, arm.prompt)
        choices[name] |= {str(arm.number), f"[{arm.provider}] {arm.prompt}"}
    return named[support.choose(source, choices, "pairs of provider and prompt")]


def _record(attempt: Attempt, case: str, trial: int, id_fields: Sequence[str]) -> Record:
    inputs = {name: text for name, text in attempt.given.items() if name not in id_fields}
    described = {"description": attempt.description} if attempt.description else {}
    own = {name: value for name, value in attempt.metadata.items() if is_own(name)}
    return attempt.result | {
        "id": case,
        "trial": trial,
        "input": next(iter(inputs.values())) if len(inputs) == 1 else inputs or None,
        "metadata": described | attempt.given | own,
    }


def _headline(rows: list[Record], totals: Totals | None) -> dict[str, float]:
    """promptfoo's named figures leave out errors, and its two own count them as 0."""
    # It also counts a broken grader's 0, which no row holds here.
    broken = {name for row in rows for name, score in row["scores"].items() if score is None}
    named = support.means(row["scores"] for row in rows)
    headline = {name: named[name] for name in named.keys() - broken - {"success", "score"}}
    if totals and totals.runs:
        headline["success"] = totals.passed / totals.runs
        if totals.score is not None and "score" not in broken:
            headline["score"] = totals.score / totals.runs
    return headline


def arm_table(
    source: Source,
    attempts: Sequence[Attempt],
    *,
    totals: Mapping[int, Totals] | None = None,
    notes: Iterable[Finding] = (),
    **facts: Any,
) -> Table:
    arm, id_fields = _pick(source, attempts), source.options.vocabulary.ids
    ids, positional = _ids(attempts, id_fields)
    trials: dict[str, dict[int, int]] = {}
    for position, case in sorted(
        {(a.position, case) for a, case in zip(attempts, ids, strict=True)}
    ):
        numbered = trials.setdefault(case, {})
        numbered[position] = len(numbered) + 1
    rows = [
        (attempt.place, _record(attempt, case, trials[case][attempt.position], id_fields))
        for attempt, case in zip(attempts, ids, strict=True)
        if arm in (None, attempt.arm)
    ]
    # Tests that are written twice, or that cannot be told apart, do not have the stated number.
    repeats = {case: attempt.repeat for attempt, case in zip(attempts, ids, strict=True)}
    if positional or any(len(trials[case]) > repeat for case, repeat in repeats.items()):
        repeats = {case: len(runs) for case, runs in trials.items()}
        stated = None
    else:  # Tests with repeats of their own share no number.
        stated = max(repeats.values()) if len(set(repeats.values())) == 1 else None
    records, counted = [row for _, row in rows], (totals or {}).get(arm.number) if arm else None
    judges = sorted({judge for a in attempts if arm in (None, a.arm) for judge in a.judges})
    by_metric = groupby(judges, key=lambda judge: judge[0])
    broken = sum(row["scores"]["score"] is None and not row["error"] for row in records)
    return support.build(
        source,
        NAME,
        rows,
        default_metric="success",
        headline=_headline(records, counted),
        model=arm.provider or None if arm else None,
        graders={metric: ", ".join(model for _, model in used) for metric, used in by_metric},
        lost=max(0, counted.runs - sum(repeats.values())) if counted else 0,
        notes=[*notes, Finding("promptfoo.grader_broke", tests=broken)] if broken else notes,
        planned=list(trials),
        trials=None if stated == 1 else stated,
        positional=positional,
        **facts,
    )
