"""From a question about the input to whole readings that were tried, and that give a verdict."""

import heapq
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import count, permutations
from typing import Any, Self, cast

import numpy as np

from heldout.baselines import comparison
from heldout.core import phrases, wording
from heldout.core.findings import Choice, Finding, Refusal
from heldout.core.options import Files, Option, Options, replaces
from heldout.core.policy import Policy
from heldout.engine.describe import evaluate
from heldout.engine.measure import Loaded, score_runs
from heldout.readers import Data, is_path
from heldout.readers.harness.support import SeveralRuns
from heldout.readers.questions import Answer, Question, picks, spelled
from heldout.readers.source import locate
from heldout.schema import keys

_MOST = 6
_MOST_TRIES = 40


@dataclass(frozen=True)
class Request:
    """What is to be compared, with the answers that have been given so far."""

    results: Mapping[str, Data]
    files: Files
    policy: Policy
    options: tuple[Option, ...] = ()
    says: tuple[Finding, ...] = ()

    def answered(self, answer: Answer, results: Mapping[str, Data]) -> Self:
        files, policy = self.files, self.policy
        for option in answer.options:
            files, policy = _with_option(files, *option), _with_option(policy, *option)
        options = [old for old in self.options if not any(replaces(o, old) for o in answer.options)]
        says = (*self.says, answer.says) if answer.says else self.says
        return type(self)(results, files, policy, (*options, *answer.options), says)


def _with_option(options: Any, name: str, value: wording.Value) -> Any:
    assert isinstance(options, Options)
    if name not in {field.name for field in fields(options)}:
        return options
    given: Any = getattr(options, name)
    if not isinstance(given, tuple):
        return replace(options, **{name: value})
    kept = (old for old in given if not replaces((name, value), (name, old)))
    return replace(options, **{name: (*kept, value)})


def offer(refusal: Refusal, request: Request, load: Callable[[Request], Loaded]) -> None:
    """Give a refusal the readings that its answers lead to, the likeliest first."""
    order = count()
    queue = [(rank, next(order), each) for rank, each in _next(refusal, request, load)]
    heapq.heapify(queue)
    found: dict[object, Choice] = {}
    for _ in range(_MOST_TRIES):
        if not queue or len(found) == _MOST:
            break
        rank, _, reading = heapq.heappop(queue)
        try:
            if choice := _tried(reading, request, load(reading)):
                found.setdefault((choice.runs, choice.says.message), choice)
        except Refusal as further:
            for more, each in _next(further, reading, load):
                heapq.heappush(queue, (rank + more, next(order), each))
    if not found:
        return
    refusal.offering(found.values())
    if refusal.finding.key.startswith("example"):  # The choices are better, for they were tried.
        refusal.finding = cast(Finding, refusal.finding.params["cause"])
    for number, choice in enumerate(refusal.choices, 1):  # For a Python caller's traceback.
        given = [repr(new) for _, new in choice.runs] + [o.message for o in spelled(choice.options)]
        refusal.add_note(f"{number}. {choice.says.message} Give: {', '.join(given)}")


def _next(
    refusal: Refusal, request: Request, load: Callable[[Request], Loaded]
) -> Iterator[tuple[float, Request]]:
    """Yield the request under each answer to a refusal, with how unlikely that is."""
    answers: tuple[Answer, ...] = ()
    file = refusal.where
    if isinstance(refusal, Question):
        answers = refusal.answers
    elif isinstance(refusal, SeveralRuns):
        file = str(locate(refusal.runs[0])[0])
        answers = tuple(picks(run.removeprefix(f"{file}#") for run in refusal.runs))
    elif refusal.code == "conflicting_rows" and request.policy.trials is None:
        answers = tuple(keys.of_repeats(list(load(request).runs.values())))
    for answer in (each for each in answers if each.pick is None):
        if not set(answer.options) <= set(request.options):
            try:
                yield answer.rank, request.answered(answer, request.results)
            except Refusal:  # It contradicts what the user stated.
                continue
    if picked := [each for each in answers if each.pick is not None][: 2 * _MOST]:
        for rank, results in _picked(request.results, str(refusal.where), str(file), picked):
            yield rank, replace(request, results=results)


def _picked(
    results: Mapping[str, Data], asked: str, file: str, answers: list[Answer]
) -> Iterator[tuple[float, dict[str, Data]]]:
    """Yield the runs with each pick in one file. A file that is given twice gets two picks."""
    paths = {label: os.fspath(data) for label, data in results.items() if is_path(data)}
    own = [label for label, path in paths.items() if path in (asked, file)]
    for chosen in permutations(answers, len(own)) if 0 < len(own) < 3 else ():
        changed = {label: f"{file}#{each.pick}" for label, each in zip(own, chosen, strict=True)}
        yield 0.5 + sum(each.rank for each in chosen) - len(own) + 1, {**results, **changed}
    for each in answers if own and len(paths) > 1 else ():
        rank = each.rank + _MOST * (len(own) > 1)  # A run against itself comes last.
        alike = {label: f"{file if label in own else p}#{each.pick}" for label, p in paths.items()}
        if not any(path.endswith(f"#{each.pick}") for path in paths.values()):
            yield rank, {**results, **alike}


def _tried(reading: Request, asked: Request, loaded: Loaded) -> Choice | None:
    """Return a reading as a choice, with the baseline's figure and never the candidate's."""
    first, *others = loaded.runs
    for other in others[::-1]:
        report = evaluate(
            loaded.pair(first, other), loaded.policy, measure=comparison.measure
        ).report
    if others:
        if (main := report.primary) is None:
            return None
        metric, n, figure, rate = main.metric, main.n, main.baseline, main.rate
        lower = main.lower_is_better
        # An oracle that fits next to none of a run's outputs measures their form.
        if "oracle" in dict(reading.options) and min(figure or 0, main.candidate or 0) < 0.03:
            return None
    else:
        scored = score_runs({"baseline": loaded.runs[first]}, loaded, loaded.policy)
        info, scores = scored.runs[0].main.metric, scored.units.fold(scored.runs[0].main, 0).scores
        known = scores[~np.isnan(scores)]
        metric, n, rate, lower = info.name, len(known), info.rate, info.lower_is_better
        figure = float(known.mean()) if n else None
    says = Finding(
        "reading" if others else "reading.alone",
        metric=metric,
        direction="lower" if lower else "higher",
        cases=n,
        baseline=phrases.level(figure, rate),
        how=reading.says,
    )
    both = ((asked.results[label], new) for label, new in reading.results.items())
    runs = tuple((os.fspath(old), new) for old, new in both if old is not new)
    return Choice(says, reading.options, runs, {"metric": metric, "n": n, "baseline": figure})
