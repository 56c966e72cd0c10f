"""A listed case in words: what was asked, what each arm made of it, and which documents moved."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

import msgspec
from msgspec import Struct

from heldout.core import phrases
from heldout.core import report as stored
from heldout.core.report import Change, Detail, Estimate, ReportData

Fact = tuple[str, str]

DOCUMENT_COLUMNS = ("document", "grade", "baseline rank", "candidate rank")
_MOVES = {"loss": "regressed", "win": "improved", "tie": "tied"}
_NO_VALUE = "(none)"  # The slice of the cases that lack the field.
_UNRANKED = {"absent": "query not in the run", "ungraded": "no ranking"}


class TrialView(Struct, frozen=True):
    """One trial. `title` is empty for an arm's only one; `answer` is what was graded."""

    title: str
    output: str | None
    answer: str | None = None
    failed: bool = False
    reason: str | None = None


class ListedArm(Struct, frozen=True):
    role: str
    score: str
    attempts: Sequence[TrialView] = ()
    note: str = ""


class GuardLoss(Struct, frozen=True):
    """A guard that the case counts against, and by how much."""

    guard: str
    text: str
    size: float


class ListedCase(Struct, frozen=True, kw_only=True):
    """A listed case. All after `arms` is empty unless the report has its text.

    Attributes:
        labels: The slices and the cluster that it is in, as `field = value`; flaky or broken.
        asked: Its input or inputs, its choices and what was expected.
        documents: Rows under DOCUMENT_COLUMNS, each with whether it cost or gained.
    """

    id: str
    moved: str
    labels: Sequence[str]
    marks: Sequence[GuardLoss]
    arms: tuple[ListedArm, ListedArm]
    messages: Sequence[Fact] = ()
    asked: Sequence[Fact] = ()
    documents: Sequence[tuple[tuple[str, str, str, str], str]] = ()
    documents_note: str = ""

    @property
    def regressed(self) -> bool:
        return self.moved == "regressed"

    @property
    def scores(self) -> str:
        return " -> ".join(arm.score for arm in self.arms)

    @property
    def has_outputs(self) -> bool:
        return any(arm.attempts for arm in self.arms)

    @property
    def has_text(self) -> bool:
        return bool(self.messages or self.asked or self.documents_note or self.has_outputs)

    def facts(self, most: int | None = None) -> Iterator[Fact]:
        """Yield its text as labelled paragraphs, with so many of each list at most."""
        yield from self.messages[-(most or 0) :]
        yield from self.asked
        for (name, grade, before, after), _ in self.documents[:most]:
            graded = grade if grade == "unjudged" else f"grade {grade}"
            yield (
                "document",
                f"{name} ({graded}): {_describe_rank(before)} -> {_describe_rank(after)}",
            )
        if self.documents_note and (most is None or not self.documents):
            yield "documents", self.documents_note
        for arm in self.arms:
            brief = [each for each in arm.attempts[:most] if each.failed] or arm.attempts[:1]
            for attempt in (shown := arm.attempts if most is None else brief):
                said = [f"[{attempt.title}]" if attempt.title else None, attempt.output]
                if any(said) or attempt.reason:
                    yield arm.role, " ".join(filter(None, said)) or arm.score
                if attempt.answer is not None:
                    yield "extracted", attempt.answer or "(nothing)"
                if attempt.reason:
                    yield "reason", attempt.reason
            others = ", ".join(each.title for each in arm.attempts[len(shown) :])
            if rest := "; ".join(filter(None, (others, arm.note))):
                yield "also", rest


def _describe_rank(rank: str) -> str:
    return f"rank {rank}" if rank[0].isdigit() else rank


def slice_name(part: stored.SliceResult) -> str:
    return f"{part.field} = {part.value}"


def guard_name(metric: str) -> str:
    return f"guard {metric}"


def stops_pass(part: stored.SliceResult) -> bool:
    """Whether a slice stands in the way of a pass."""
    return part.verdict == "fail" or (part.required and part.verdict != "pass")


def is_retrieval(report: ReportData) -> bool:
    """Whether its cases are queries. To those who search, a hole is an unjudged document."""
    if report.provenance and "trec" in str(report.provenance.candidate.format).lower():
        return True
    measure = report.primary.metric if report.primary else ""
    return report.judged is not None and report.grader == stored.Grader("oracle", measure)


def list_cases(report: ReportData, *, further: bool = False) -> list[ListedCase]:
    """Return the worst cases of each check that did not pass, then regressions, then the rest."""
    changes = [*report.changes, *report.guard_cases, *report.more_changes * further]
    writer = CaseWriter(report)
    cases = [writer.case(change) for change in changes]
    stopping = map(slice_name, filter(stops_pass, report.slices))
    checks: dict[str, list[ListedCase]] = {name: [] for name in stopping}
    guards: dict[str, list[tuple[float, ListedCase]]] = {}
    for case in cases:
        for label in case.labels if case.regressed else ():
            checks.get(label, []).append(case)
        for mark in case.marks:
            guards.setdefault(mark.guard, []).append((mark.size, case))
    worst = ([case for _, case in sorted(g, key=lambda each: -each[0])] for g in guards.values())
    # A guard's worst cases may all have improved, and must not crowd out the regressions.
    losses = list(checks.values()) or [[case for case in cases if case.regressed]]
    turns = zip_longest(*(group[:3] for group in (*worst, *losses)))
    leading = {id(case): case for case in chain(*turns) if case}
    rest = (case for case in cases if id(case) not in leading)
    order = ("regressed", "tied", "improved")
    return [*leading.values(), *sorted(rest, key=lambda case: order.index(case.moved))]


class CaseWriter:
    """Puts the cases of one report into words."""

    def __init__(self, report: ReportData) -> None:
        self._primary, self._ranked = report.primary, is_retrieval(report)
        self._guards = {each.metric: each for each in (*report.guards, *report.also)}
        self._sliced = dict.fromkeys((part.field for part in report.slices), _NO_VALUE)
        self._flaky, self._broken = set(report.flaky or ()), set(report.broken or ())
        self._classes = {spot.value for spot in report.hotspots if spot.kind == "class"}

    def case(self, change: Change) -> ListedCase:
        detail = change.detail or Detail()
        fields = self._sliced | change.fields if change.baseline is not None else change.fields
        kind = ["flaky"] * (change.id in self._flaky) + ["broken"] * (change.id in self._broken)
        kind += [f"class {change.expected}"] * (change.expected in self._classes)
        earlier = detail.left_out.get("messages")
        omitted = [("earlier", f"{phrases.count(earlier, 'message')} left out")] if earlier else []
        return ListedCase(
            id=change.id,
            moved=_MOVES[change.direction],
            labels=[*(f"{name} = {value}" for name, value in fields.items()), *kind],
            marks=[self._mark(name, *values) for name, values in change.guards.items()],
            arms=(self._arm("baseline", change, detail), self._arm("candidate", change, detail)),
            messages=[*omitted, *((each.role, each.text) for each in detail.messages)],
            asked=list(_describe_question(change, detail)),
            documents=[_describe_document(each) for each in detail.documents or ()],
            documents_note=_introduce_documents(detail),
        )

    def _mark(self, guard: str, before: float, after: float) -> GuardLoss:
        measured = self._guards.get(guard, self._primary)
        text = f"{guard} {_figure(before, measured)} -> {_figure(after, measured)}"
        return GuardLoss(guard_name(guard), text, abs(after - before))

    def _score(self, value: float | None, outcome: stored.Outcome) -> str:
        why = _UNRANKED.get(outcome, outcome) if self._ranked else outcome
        if value is None:
            return "no score" if outcome == "scored" else why
        return _figure(value, self._primary) + ("" if outcome == "scored" else f" ({why})")

    def _arm(self, role: str, change: Change, detail: Detail) -> ListedArm:
        score = self._score(getattr(change, role), getattr(change, f"{role}_outcome"))
        trials: Sequence[stored.Trial] = getattr(detail, role)
        if not trials:
            output = getattr(change, f"{role}_output")
            return ListedArm(role, score, [] if output is None else [TrialView("", output)])
        if len(trials) == 1:
            only = TrialView("", trials[0].output, trials[0].answer, reason=trials[0].reason)
            return ListedArm(role, score, [only] * (only != TrialView("", None)))
        more = detail.left_out.get(role)
        note = f"{phrases.count(more, 'more trial')}, none worse than these" if more else ""
        return ListedArm(role, score, [self._attempt(trial) for trial in trials], note)

    def _attempt(self, trial: stored.Trial) -> TrialView:
        name = "unnumbered trial" if trial.trial is None else f"trial {trial.trial}"
        name = name.replace("trial run ", "run ", 1)  # The repeats of a save.
        score = self._score(trial.score, trial.outcome)
        failed = trial.score is None or score == "fail"
        return TrialView(f"{name}: {score}", trial.output, trial.answer, failed, trial.reason)


def _figure(value: float, measured: Estimate | None) -> str:
    if measured and measured.rate and not measured.lower_is_better:
        return {0.0: "fail", 1.0: "pass"}.get(value) or phrases.percent(value)
    return phrases.number(value)


def _list_variables(text: str) -> str:
    """Return an input that is an object of texts, such as a template's, with one on each line."""
    try:
        found = msgspec.json.decode(text, type=dict[str, str]) if text.startswith("{") else {}
    except (msgspec.DecodeError, UnicodeError):
        return text
    return "\n".join(f"{name}: {value}" for name, value in found.items()) or text


def _describe_question(change: Change, detail: Detail) -> Iterator[Fact]:
    if change.input is not None and not detail.messages:
        label = "input" if detail.candidate_input is None else "baseline input"
        yield label, _list_variables(change.input)
    if detail.candidate_input is not None:
        yield "candidate input", _list_variables(detail.candidate_input)
    if detail.choices:
        more = [f"and {number:,} more"] if (number := detail.left_out.get("choices")) else []
        yield "choices", "\n".join([*detail.choices, *more])
    if change.expected is not None and detail.documents is None:
        yield "expected", change.expected


def _describe_document(document: stored.Document) -> tuple[tuple[str, str, str, str], str]:
    ranks = (document.baseline, document.candidate)
    before, after = ("not retrieved" if rank is None else f"{rank:,}" for rank in ranks)
    grade = "unjudged" if document.grade is None else phrases.number(document.grade)
    fell = ranks[1] is None or (ranks[0] is not None and ranks[0] < ranks[1])
    tone = "" if (document.grade or 0) <= 0 else "regressed" if fell else "improved"
    return (document.id, grade, before, after), tone


def _introduce_documents(detail: Detail) -> str:
    if detail.documents is None:
        return ""
    within = f" in the top {detail.depth:,}" if detail.depth else ""
    if not detail.documents:
        return f"No document moved{within}."
    more = detail.left_out.get("documents")
    rest = f"; {more:,} more are left out" if more else ""
    return f"Documents that moved{within}, relevant ones first{rest}."
