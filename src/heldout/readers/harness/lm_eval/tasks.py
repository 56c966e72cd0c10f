"""The choice of run, tasks and filter, and their table.

The NAME of FILE#NAME is any of these, joined by commas: a model's folder, a run's time, a task,
a group or a pattern of tasks, and a filter.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product

from heldout.core.checks import corpus_name
from heldout.core.findings import Refusal
from heldout.core.wording import quoted
from heldout.readers import cells
from heldout.readers.harness import support
from heldout.readers.harness.lm_eval import folders, samples
from heldout.readers.harness.lm_eval.folders import Evaluation, Results
from heldout.readers.harness.lm_eval.samples import NAME, Samples
from heldout.readers.source import Source
from heldout.readers.table import Table

Tasks = dict[str, Samples]


@dataclass(frozen=True)
class _Choice:
    """`label` is the task or group whose figures in the results file are those of `tasks`.

    Several tasks are `pooled`: each id then starts with its task.
    """

    tasks: Tasks
    label: str
    pooled: bool
    way: str | None

    def has(self, metric: str) -> bool:
        return self.way in (None, metric.partition(",")[2])


def _evaluations(source: Source) -> list[Evaluation]:
    if source.path.is_dir():
        return folders.in_folder(source)
    if samples.is_sample(source.first_record):
        return [folders.of_samples(source)]
    if found := folders.of_results(source):
        return found
    raise Refusal.of("only_totals.lm_eval", source.name)


def _narrowed(source: Source, words: list[str]) -> list[str]:
    return [f"{source.pick},{word}" if source.pick else word for word in words]


def _members(run: Evaluation, word: str) -> set[str]:
    """The run's tasks that a word names."""
    matching = {task for task in run.files if fnmatchcase(task, word)}
    return matching or run.results.members(word) & run.files.keys()


def _evaluation(source: Source, words: list[str]) -> tuple[Evaluation, list[str]]:
    """The one run that the words mean, and the words that are left."""
    runs, left = _evaluations(source), []
    for word in words:
        folder = [run for run in runs if word in run.folder.parts[len(source.path.parts) :]]
        timed = [run for run in runs if len(word) >= 10 and run.time.startswith(word)]
        if not folder and not timed:
            left.append(word)
        runs = folder or timed or [run for run in runs if _members(run, word)] or runs
    if len(runs) > 1:
        by_model = len({run.folder.name for run in runs}) == len(runs)
        choices = [run.folder.name if by_model else run.time for run in runs]
        raise support.SeveralRuns(source, "it holds several runs", _narrowed(source, choices))
    return runs[0], left


def _load(source: Source, run: Evaluation, task: str) -> Samples:
    path = run.files[task]
    member = source if path == source.path else Source(path, source.options)
    with support.laid_out(NAME, member.name):
        return samples.read(member, run.results.filters(task))


def _filters(found: Samples) -> set[str]:
    return {name.partition(",")[2] for name in found.metrics}.union(*found.corpus.values())


def _filter(source: Source, run: Evaluation, tasks: Tasks, words: list[str]) -> str | None:
    offered = {way for found in tasks.values() for way in _filters(found)}
    for word in words:
        if word not in offered:
            raise Refusal.of(
                "no_such_run.lm_eval",
                source.name,
                word=word,
                value=[*filter(None, run.files), *sorted(offered)],
            )
    if len(set(words)) > 1:
        raise Refusal.of("several_runs.filters", source.name, words=words)
    return words[0] if words else None


def _having(source: Source, tasks: Tasks, way: str | None) -> Tasks:
    """The tasks with the filter and, if any has it, the metric that the user named."""
    tasks = {task: found for task, found in tasks.items() if way in (None, *_filters(found))}
    wanted = source.options.metric or ""
    scored = {
        task: found
        for task, found in tasks.items()
        if wanted in found.corpus or any(wanted in (n, n.partition(",")[0]) for n in found.metrics)
    }
    return scored or tasks


def _use_corpus_pairs(source: Source, choice: _Choice) -> dict[str, str]:
    """Give each row the answer and the filtered reply from which lm-eval computed BLEU or F1.

    Returns METRIC,FILTER by the name of each such metric that was asked for.
    """
    used = {}
    asked = [source.options.metric or "", *(source.options.fields or ())]
    for found, wanted in product(choice.tasks.values(), asked):
        name = wanted.partition(",")[0]
        ways = {w: p for w, p in found.corpus.get(name, {}).items() if choice.way in (None, w)}
        if not ways:
            continue
        pairs = next(iter(ways.values()))
        if not corpus_name(name) or any(type(p) is not list or len(p) != 2 for p in pairs.values()):
            raise Refusal.of("metric_not_per_case", source.name, name=name)
        if len(ways) > 1 or wanted != name:
            raise Refusal.of(
                "several_runs.filter",
                source.name,
                name=name,
                source=_narrowed(source, sorted(ways)),
            )
        for number, row in found.rows.items():
            row["expected"], row["text"] = map(cells.text_of, pairs.get(number, (None, None)))
        used[name] = f"{name},{min(ways)}"
    return used


def _choose(source: Source, run: Evaluation, words: list[str]) -> _Choice:
    naming = [word for word in words if _members(run, word)]
    named = {task for word in naming for task in _members(run, word)}
    tasks = {task: _load(source, run, task) for task in sorted(named or run.files)}
    way = _filter(source, run, tasks, [word for word in words if word not in naming])
    if naming:
        return _Choice(tasks, ",".join(naming), ",".join(naming) not in tasks, way)
    groups = [g for g, under in run.results.group_subtasks.items() if under]
    for group in groups if source.path not in run.files.values() else ():
        if run.results.members(group) >= tasks.keys():
            return _Choice(tasks, group, True, way)
    tasks = _having(source, tasks, way)
    if len(tasks) > 1:
        picks = _narrowed(source, [*groups, *tasks])
        raise support.SeveralRuns(source, "it holds several tasks", picks, "; '*' pools them")
    return _Choice(tasks, min(tasks), False, way)


def _rows(choice: _Choice) -> Iterator[support.Placed]:
    for task, found in choice.tasks.items():
        ids = found.own_ids() or list(map(str, found.rows))
        for case, (number, row) in zip(ids, found.rows.items(), strict=True):
            line = found.lines[number]
            row["metadata"].setdefault("task", task or None)
            row["scores"] = {n: score for n, score in row["scores"].items() if choice.has(n)}
            place = f"line {line} of task {quoted(task)}" if task else f"line {line}"
            yield place, row | {"id": f"{task}/{case}" if choice.pooled else case}


def _metrics(choice: _Choice) -> dict[str, str]:
    """METRIC,FILTER by the name on offer, which leaves out the filter if there is only one."""
    every = sorted({name for found in choice.tasks.values() for name in found.metrics})
    every = [name for name in every if choice.has(name)]
    alone = len({name.partition(",")[2] for name in every}) == 1
    return {name.partition(",")[0] if alone else name: name for name in every}


def _shortfall(results: Results, choice: _Choice) -> tuple[str | None, int]:
    """Why the rows do not cover the dataset, and how many that were run are missing."""
    if choice.pooled and results.group_subtasks.get(choice.label):
        for task in sorted(results.members(choice.label) - choice.tasks.keys()):
            count = results.counts.get(task, folders.Count())
            return f"it has no samples of the task {quoted(task)}", count.effective or 1
    limited = None
    for task, found in choice.tasks.items():
        count, have = results.counts.get(task, folders.Count()), len(found.rows)
        if have < (run := count.effective or 0):
            return f"it has {have:,} of the {run:,} documents that were run", run - have
        whole = max(count.original or 0, max(found.rows, default=-1) + 1)
        if have < whole:
            limited = f"it covers {have:,} of {whole:,} documents"
    return limited, 0


def _words(source: Source) -> Iterator[str]:
    """A colon or a slash parts words too, unless it is in the name of a task or a group."""
    runs = _evaluations(source)
    for part in filter(None, map(str.strip, (source.pick or "").split(","))):
        if any(_members(run, part) for run in runs):
            yield part
        else:
            yield from filter(None, map(str.strip, re.split("/|(?<!:):(?!:)", part)))


def _graders(results: Results, choice: _Choice, metrics: dict[str, str]) -> dict[str, str]:
    used = {
        name: {
            results.grader(task, full)
            for task, found in choice.tasks.items()
            if full in found.metrics
        }
        for name, full in metrics.items()
    }
    return {n: "; ".join(sorted(filter(None, found))) for n, found in used.items() if any(found)}


def read(source: Source) -> Table:
    run, words = _evaluation(source, list(_words(source)))
    choice = _choose(source, run, words)
    corpus = _use_corpus_pairs(source, choice)
    results, metrics = run.results, _metrics(choice)
    spellings = metrics | {name: name for name in metrics.values()}
    if not choice.pooled:  # A group's figure is a mean over its tasks.
        spellings |= corpus
    reported = support.means([results.results.get(choice.label, {})])
    lower = {
        metric
        for task in choice.tasks
        for metric, higher in results.higher_is_better.get(task, {}).items()
        if higher is False
    }
    partial, lost = _shortfall(results, choice)
    unchecked = (
        found.own_ids() is None and not all(row["fingerprint"] for row in found.rows.values())
        for found in choice.tasks.values()
    )
    return support.build(
        source,
        NAME,
        _rows(choice),
        metrics={name: f"scores.{full}" for name, full in metrics.items()},
        headline={name: reported[full] for name, full in spellings.items() if full in reported},
        lower_is_better=frozenset(name for name in spellings if name.partition(",")[0] in lower),
        model=results.model,
        graders=_graders(results, choice, metrics),
        tasks={task: version for task in choice.tasks if (version := results.version(task))},
        lost=lost,
        partial=partial,
        positional=any(unchecked),
        notes=(f"samples are missing: {partial}.",) if lost else (),
    )


def detect(source: Source) -> bool:
    if source.path.is_dir():
        return bool(folders.in_folder(source))
    if samples.is_sample(source.first_record):
        return True
    return support.has(source.document, "results", "configs", "n-shot")
