"""From a question about the input to whole readings that were tried, and that give a verdict."""

import heapq
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count, permutations
from typing import Any, NamedTuple, cast

import numpy as np

from heldout.api.loader import Request, settle
from heldout.baselines import comparison
from heldout.core import phrases
from heldout.core.findings import Choice, Finding, Refusal
from heldout.core.options import Option, replaces
from heldout.engine.describe import evaluate
from heldout.engine.measure import score_runs
from heldout.readers import Data, is_path
from heldout.readers.harness.support import SeveralRuns
from heldout.readers.questions import Answer, Question, picks, spelled
from heldout.readers.source import locate
from heldout.schema import keys

_MOST = 6
_MOST_TRIES = 40


class _Draft(NamedTuple):
    """A request with the answers given so far, and how unlikely they are."""

    rank: float
    request: Request
    options: tuple[Option, ...] = ()
    says: tuple[Finding, ...] = ()
    is_picked: bool = False


def offer(refusal: Refusal, request: Request) -> None:
    """Give a refusal the readings that its answers lead to, the likeliest first."""
    start, order = _Draft(0, replace(request, with_text=True)), count()
    queue = sorted((each.rank, next(order), each) for each in _answer(refusal, start))
    found: dict[object, Choice] = {}
    for _ in range(_MOST_TRIES):
        if not queue or len(found) == _MOST:
            break
        draft = heapq.heappop(queue)[2]
        try:
            if choice := _try(draft, request):
                found.setdefault((choice.runs, choice.says.message), choice)
        except Refusal as further:
            for each in _answer(further, draft):
                heapq.heappush(queue, (each.rank, next(order), each))
    if not found:
        return
    refusal.offering(found.values())
    if refusal.finding.key.startswith("example"):  # The choices are better, for they were tried.
        refusal.finding = cast(Finding, refusal.finding.params["cause"])
    for number, choice in enumerate(refusal.choices, 1):  # For a Python caller's traceback.
        given = [repr(new) for _, new in choice.runs] + [o.message for o in spelled(choice.options)]
        refusal.add_note(f"{number}. {choice.says.message} Give: {', '.join(given)}")


def _answer(refusal: Refusal, draft: _Draft) -> Iterator[_Draft]:
    """Yield the draft under each answer to a refusal."""
    request, file = draft.request, str(refusal.where)
    answers = list(refusal.answers) if isinstance(refusal, Question) else []
    if isinstance(refusal, SeveralRuns):
        file = str(locate(refusal.runs[0])[0])
        answers = picks(run.removeprefix(f"{file}#") for run in refusal.runs)
    elif refusal.code == "conflicting_rows" and request.policy.trials is None:
        answers = list(keys.of_repeats(list(settle(request).runs.values())))
    names = [each.pick for each in answers if each.pick is not None][: 2 * _MOST]
    for rank, results in _pick(request.results, {str(refusal.where), file}, file, names):
        picked = replace(request, results=results)
        yield draft._replace(rank=draft.rank + rank, request=picked, is_picked=True)
    if names and draft.is_picked:  # One run is one system, so the other may not pool several.
        return
    for answer in (a for a in answers if a.within or not set(a.options) <= set(draft.options)):
        with suppress(Refusal):  # It contradicts what the user stated.
            yield _with_options(draft, answer)


def _with_options(draft: _Draft, answer: Answer) -> _Draft:
    request = draft.request
    for option in answer.options:
        files, policy = (_with_option(each, option) for each in (request.files, request.policy))
        request = replace(request, files=files, policy=policy)
    if answer.within:
        picked = zip(request.results.items(), answer.within, strict=True)
        request = replace(request, results={k: f"{path}#{name}" for (k, path), name in picked})
    kept = (old for old in draft.options if not any(replaces(new, old) for new in answer.options))
    says = (*draft.says, answer.says) if answer.says else draft.says
    return _Draft(
        draft.rank + answer.rank, request, (*kept, *answer.options), says, draft.is_picked
    )


def _with_option(options: Any, option: Option) -> Any:
    name, value = option
    if name not in options.__dataclass_fields__:
        return options
    if isinstance(given := getattr(options, name), tuple):
        return replace(
            options, **{name: (*(v for v in given if not replaces(option, (name, v))), value)}
        )
    return replace(options, **{name: value})


def _pick(
    results: Mapping[str, Data], asked: set[str], file: str, names: list[str]
) -> Iterator[tuple[float, dict[str, Data]]]:
    """Yield the runs with each pick in one file, or in all. A file given twice gets two picks."""
    paths = {label: os.fspath(data) for label, data in results.items() if is_path(data)}
    own = [label for label, path in paths.items() if path in asked]
    for chosen in permutations(range(len(names)), len(own)) if 0 < len(own) < 3 else ():
        changed = {label: f"{file}#{names[n]}" for label, n in zip(own, chosen, strict=True)}
        yield sum(chosen) - len(own) + 1.5 + (chosen[0] > chosen[-1]), {**results, **changed}
    for rank, name in enumerate(names if own and len(paths) > 1 else ()):
        if not any(path.endswith(f"#{name}") for path in paths.values()):
            alike = {label: f"{file if label in own else p}#{name}" for label, p in paths.items()}
            yield rank + _MOST * (len(own) > 1), {**results, **alike}  # Against itself comes last.


def _try(draft: _Draft, asked: Request) -> Choice | None:
    """Return a reading as a choice, with the baseline's figure and never the candidate's."""
    loaded = settle(draft.request)
    first, *others = loaded.runs
    for other in others[::-1]:
        pair = loaded.pair(first, other)
        main = evaluate(pair, loaded.policy, measure=comparison.measure).report.primary
    if not others:
        scored = score_runs({"baseline": loaded.runs[first]}, loaded, loaded.policy)
        info, scores = scored.runs[0].main.metric, scored.units.fold(scored.runs[0].main, 0).scores
        known = scores[~np.isnan(scores)]
        metric, n, rate, lower = info.name, len(known), info.rate, info.lower_is_better
        figure = float(known.mean()) if n else None
    elif main is None or not main.n:
        return None
    elif "oracle" in dict(draft.options) and min(main.baseline or 0, main.candidate or 0) < 0.03:
        return None  # An oracle that fits next to none of a run's outputs measures their form.
    else:
        metric, n, rate, lower = main.metric, main.n, main.rate, main.lower_is_better
        figure = main.baseline
    says = Finding(
        "reading" if others else "reading.alone",
        metric=metric,
        direction="lower" if lower else "higher",
        cases=n,
        baseline=phrases.level(figure, rate),
        how=draft.says,
    )
    both = ((asked.results[label], new) for label, new in draft.request.results.items())
    runs = tuple((os.fspath(old), new) for old, new in both if old is not new)
    return Choice(says, draft.options, runs, {"metric": metric, "n": n, "baseline": figure})
