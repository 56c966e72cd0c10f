"""lm-evaluation-harness: a samples file, a results file, or the folder that holds them.

The NAME of FILE#NAME is any of these, joined by commas: a model's folder, a run's time, a task,
a group or a pattern of tasks, and a filter.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from heldout.core.checks import corpus_name
from heldout.core.findings import Finding, Refusal
from heldout.core.wording import quoted
from heldout.readers import cells, columns
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record, Table

# One task's samples file has a row per document and filter

_NAME = "lm-eval"


class _Sample(Struct):
    doc_id: int
    doc: dict[str, Any] = {}
    target: Any = None
    arguments: Any = None
    resps: Any = None
    filtered_resps: Any = None
    filter: str | None = None
    metrics: list[str] | None = None
    doc_hash: str | None = None
    prompt_hash: str | None = None
    target_hash: str | None = None


@dataclass
class _Samples:
    """`rows` is by doc_id, and scores are named METRIC,FILTER.

    `corpus` has the metrics, such as BLEU, that exist only for the task as a whole: by metric and
    filter, what each document adds to it.
    """

    id_fields: tuple[str, ...]
    rows: dict[int, Record] = field(default_factory=dict)
    lines: dict[int, int] = field(default_factory=dict)
    metrics: set[str] = field(default_factory=set)
    corpus: dict[str, dict[str, dict[int, Any]]] = field(default_factory=dict)

    def own_ids(self) -> list[str] | None:
        """The documents' own ids, if they have any."""
        docs = [row["metadata"] for row in self.rows.values()]
        for name in self.id_fields:
            labels = [cells.text_of(doc.get(name)) for doc in docs]
            if support.identifies(labels, range(len(docs))):
                return [str(label).strip() for label in labels]
        return None


def _is_sample(record: object) -> bool:
    return support.has(record, "doc_id", "doc", "filtered_resps")


def _response(sample: _Sample) -> str | None:
    """The first raw reply. Multiple choice has none, only a likelihood for each choice."""
    first = support.first(support.first(sample.resps))
    return first if isinstance(first, str) else None


def _requests(sample: _Sample) -> list[tuple[Any, ...]]:
    """Return each request's context and continuation. Older versions write them as lists."""
    given = sample.arguments.values() if isinstance(sample.arguments, dict) else sample.arguments
    return [
        (each.get("arg_0"), each.get("arg_1")) if isinstance(each, dict) else tuple(each[:2])
        for each in (given if isinstance(given, Iterable) else ())
        if isinstance(each, dict) or (isinstance(each, list) and len(each) > 1)
    ]


def _shows_right_choice(sample: _Sample, question: str | None) -> bool:
    """Whether an example in the prompt is this very question, followed by its right choice.

    The target is that choice's index, so a check on the table could not find it in the prompt.
    """
    requests = {str(index): request for index, request in enumerate(_requests(sample))}
    context, choice = map(str, requests.get(str(sample.target), ("", "")))
    if len(requests) < 2 or not question or question not in context:
        return False
    return context[context.rindex(question) :] + choice in context


def _document(sample: _Sample) -> Record:
    hashes = (sample.doc_hash, sample.target_hash)
    # The prompt is not the input: it holds the template and the examples, which a change may edit.
    asked = (sample.doc.get(name) for name in ("input", "question", "problem", "prompt", "query"))
    question = next((text for text in asked if isinstance(text, str)), None)
    return {
        "input": question,
        "expected": cells.text_of(sample.target),
        "fingerprint": ":".join(filter(None, hashes)) or None,
        support.PROMPT: next((cells.text_of(context) for context, _ in _requests(sample)), None),
        columns.DOUBT + "prompt_holds_answer": _shows_right_choice(sample, question),
        "text": _response(sample),
        "scores": {},
        "metadata": sample.doc | {"doc_id": sample.doc_id},
    }


def _shown(sample: _Sample) -> Record:
    """A choice is the continuation of one request. A filtered reply is the answer that counted."""
    replies = sample.filtered_resps if isinstance(sample.filtered_resps, list) else []
    if replies and isinstance(replies[0], str):
        return {"answer": replies[0]}
    choices = [str(choice).strip() for _, choice in _requests(sample)]
    return {"choices": choices} if len(set(choices)) > 1 else {}


def _add_scores(found: _Samples, sample: _Sample, record: Record, way: str) -> None:
    listed = sample.metrics or [key for key in record if key not in _Sample.__struct_fields__]
    for metric in listed:
        value = record.get(metric)
        if isinstance(value, list | dict):
            found.corpus.setdefault(metric, {}).setdefault(way, {})[sample.doc_id] = value
            continue
        # What a document holds under `perplexity` is its log-likelihood, where higher is better.
        name = f"{'loglikelihood' if metric == 'perplexity' else metric},{way}"
        found.metrics.add(name)
        found.rows[sample.doc_id]["scores"][name] = value


def _read_samples(source: Source, filters: list[str]) -> _Samples:
    """`filters` names them in the order of the rows, for versions whose rows do not."""
    found = _Samples(source.options.vocabulary.ids)
    seen: set[tuple[int, str]] = set()
    counts: Counter[int] = Counter()
    for line, record in support.lines(source):
        where = f"{source.name} line {line}"
        sample = support.convert(record, _Sample, _NAME, where)
        nth = counts[sample.doc_id]
        counts[sample.doc_id] += 1
        unnamed = f"filter-{nth + 1}" if nth else "none"
        way = sample.filter or (filters[nth] if nth < len(filters) else unnamed)
        if (sample.doc_id, way) in seen:
            raise Refusal.of("log_inconsistent.lm_eval", where, doc_id=sample.doc_id, way=way)
        seen.add((sample.doc_id, way))
        if not nth:
            found.rows[sample.doc_id], found.lines[sample.doc_id] = _document(sample), line
            if source.options.keep_text and (shown := _shown(sample)):
                found.rows[sample.doc_id][columns.SHOWN] = shown
        elif (first := found.rows[sample.doc_id].get(columns.SHOWN)) and first != _shown(sample):
            del found.rows[sample.doc_id][columns.SHOWN]  # The filters disagree on the answer.
        _add_scores(found, sample, record, way)
    return found


# An output folder has [MODEL/]samples_TASK_TIME.jsonl, beside results_TIME.json

_TIME = r"(\d{4}-\d\d-\d\dT[\d.-]*\d)"
_SAMPLES = re.compile(rf"samples_(.+)_{_TIME}\.jsonl(?:\.gz)?")
_OF_THE_TOTAL = {"metric", "aggregation", "higher_is_better"}
_FUNCTION = re.compile(r"\bdef \w+\(|\blambda\b")
_RESULTS = re.compile(rf".*_{_TIME}\.json(?:\.gz)?")


def _entries(config: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = config.get(key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _metric_entry(config: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a metric's options. Under `!function`, its source stands in the place of its name."""
    entries = _entries(config, "metric_list")
    for entry in entries:
        if entry.get("metric") == name:
            return entry
    # A function that returns a dict gives metrics of other names than its own.
    functions = [entry for entry in entries if _FUNCTION.search(str(entry.get("metric")))]
    own = [entry for entry in functions if f"def {name}(" in str(entry["metric"])] or functions
    return own[0] | {"function": [entry["metric"] for entry in own]} if own else {}


class _Count(Struct):
    original: int | None = None
    effective: int | None = None


class _Results(Struct):
    results: dict[str, dict[str, Any]] = {}
    group_subtasks: dict[str, list[str]] = {}
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    counts: dict[str, _Count] = msgspec.field(name="n-samples", default_factory=dict)
    versions: dict[str, Any] = {}
    configs: dict[str, dict[str, Any]] = {}
    config: dict[str, Any] = {}
    model_name: str | None = None

    @property
    def model(self) -> str | None:
        kind = self.config.get("model")
        return self.model_name or (kind if isinstance(kind, str) else None)

    def version(self, task: str) -> str | None:
        version = self.versions.get(task)
        if version in (None, "N/A", "Yaml"):  # What lm-eval writes for a task that states none.
            return None
        return support.describe(version).removesuffix(".0")

    def grader(self, task: str, metric: str) -> str | None:
        """How METRIC,FILTER is scored. The prompt and the examples belong to the system."""
        config = self.configs.get(task)
        if not config:
            return None
        name, _, way = metric.partition(",")
        options = _metric_entry(config, name)
        filters = (f.get("filter") for f in _entries(config, "filter_list") if f.get("name") == way)
        steps = next(filters, None)
        return support.describe(
            {key: options[key] for key in options.keys() - _OF_THE_TOTAL}
            | {"filter": None if steps == [{"function": "take_first"}] else steps}
            | {"process_results": config.get("process_results")}
        )

    def is_lower_better(self, task: str, metric: str) -> bool:
        """Older versions state a direction only in the task's configuration."""
        name = metric.partition(",")[0]
        configured = _metric_entry(self.configs.get(task, {}), name).get("higher_is_better")
        return self.higher_is_better.get(task, {}).get(name, configured) is False

    def filters(self, task: str) -> list[str]:
        keys = self.results.get(task, ())
        return list(dict.fromkeys(key.partition(",")[2] for key in keys if "," in key))

    def members(self, group: str) -> set[str]:
        """The tasks under a group, at any depth. A task is its own only member."""
        found, waiting = set(), [group]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.group_subtasks.get(name, ())
        return {name for name in found if not self.group_subtasks.get(name)}


@dataclass(frozen=True)
class _Evaluation:
    """One call of lm-eval, with its samples files by task."""

    source: Source
    folder: Path
    time: str
    files: dict[str, Path]

    @cached_property
    def results(self) -> _Results:
        for path in sorted(self.folder.glob(f"*_{self.time}.json*")) if self.time else ():
            if _RESULTS.fullmatch(path.name):
                return support.read_json(self.source, path, _Results, _NAME)
        return _Results()


def _within(source: Source, folder: Path, patterns: list[str]) -> list[_Evaluation]:
    found: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        if named := _SAMPLES.fullmatch(path.name):
            found.setdefault((path.parent, named[2]), {})[named[1]] = path
    return [_Evaluation(source, *key, files) for key, files in found.items()]


def _in_folder(source: Source) -> list[_Evaluation]:
    return _within(source, source.path, ["samples_*", "*/samples_*", "*/*/samples_*"])


def _of_results(source: Source) -> list[_Evaluation]:
    named = _RESULTS.fullmatch(source.path.name)
    return _within(source, source.path.parent, [f"samples_*_{named[1]}.*"]) if named else []


def _of_samples(source: Source) -> _Evaluation:
    named = _SAMPLES.fullmatch(source.path.name)
    task, time = named.groups() if named else ("", "")
    return _Evaluation(source, source.path.parent, time, {task: source.path})


# The choice of run, tasks and filter, and their table

Tasks = dict[str, _Samples]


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


def _evaluations(source: Source) -> list[_Evaluation]:
    if source.path.is_dir():
        return _in_folder(source)
    if _is_sample(source.first_record):
        return [_of_samples(source)]
    if found := _of_results(source):
        return found
    raise Refusal.of("only_totals.lm_eval", source.name)


def _narrowed(source: Source, words: list[str]) -> list[str]:
    return [f"{source.pick},{word}" if source.pick else word for word in words]


def _members(run: _Evaluation, word: str) -> set[str]:
    """The run's tasks that a word names."""
    matching = {task for task in run.files if fnmatchcase(task, word)}
    return matching or run.results.members(word) & run.files.keys()


def _evaluation(source: Source, words: list[str]) -> tuple[_Evaluation, list[str]]:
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
        raise support.SeveralRuns(
            source, "several_runs.pick", _narrowed(source, choices), what="runs"
        )
    return runs[0], left


def _load(source: Source, run: _Evaluation, task: str) -> _Samples:
    path = run.files[task]
    member = source if path == source.path else Source(path, source.options)
    with support.refusing_malformed(_NAME, member.name):
        return _read_samples(member, run.results.filters(task))


def _filters(found: _Samples) -> set[str]:
    return {name.partition(",")[2] for name in found.metrics}.union(*found.corpus.values())


def _filter(source: Source, run: _Evaluation, tasks: Tasks, words: list[str]) -> str | None:
    offered = {way for found in tasks.values() for way in _filters(found)}
    for word in words:
        if word not in offered:
            raise Refusal.of(
                "no_such_run.lm_eval",
                source.name,
                word=word,
                choices=[*filter(None, run.files), *sorted(offered)],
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
                picks=_narrowed(source, sorted(ways)),
            )
        for number, row in found.rows.items():
            row["expected"], row["text"] = map(cells.text_of, pairs.get(number, (None, None)))
        used[name] = f"{name},{min(ways)}"
    return used


def _choose(source: Source, run: _Evaluation, words: list[str]) -> _Choice:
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
        raise support.SeveralRuns(source, "several_runs.tasks", picks)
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


def _shortfall(results: _Results, choice: _Choice) -> tuple[Finding | None, int]:
    """Why the rows do not cover the dataset, and how many that were run are missing."""
    if choice.pooled and results.group_subtasks.get(choice.label):
        for task in sorted(results.members(choice.label) - choice.tasks.keys()):
            count = results.counts.get(task, _Count())
            return Finding("partial.task", task=task), count.effective or 1
    limited = None
    for task, found in choice.tasks.items():
        count, have = results.counts.get(task, _Count()), len(found.rows)
        if have < (run := count.effective or 0):
            return Finding("partial.documents_run", held=have, ran=run), run - have
        whole = max(count.original or 0, max(found.rows, default=-1) + 1)
        if have < whole:
            limited = Finding("partial.samples", ran=have, whole=whole)
    return limited, 0


def _words(source: Source) -> Iterator[str]:
    """A colon or a slash parts words too, unless it is in the name of a task or a group."""
    runs = _evaluations(source)
    for part in filter(None, map(str.strip, (source.pick or "").split(","))):
        if any(_members(run, part) for run in runs):
            yield part
        else:
            yield from filter(None, map(str.strip, re.split("/|(?<!:):(?!:)", part)))


def _graders(results: _Results, choice: _Choice, metrics: dict[str, str]) -> dict[str, str]:
    used = {
        name: {
            results.grader(task, full)
            for task, found in choice.tasks.items()
            if full in found.metrics
        }
        for name, full in metrics.items()
    }
    return {n: "; ".join(sorted(filter(None, found))) for n, found in used.items() if any(found)}


def _weighs_tasks_equally(results: _Results, choice: _Choice, metric: str) -> bool:
    """Whether the group has `weight_by_size: false`, which only its own figure shows."""
    group, *tasks = (
        support.means([results.results.get(name, {})]).get(metric)
        for name in (choice.label, *choice.tasks)
    )
    sizes = (len(found.rows) for found in choice.tasks.values())
    sized = [(mean, size) for mean, size in zip(tasks, sizes, strict=True) if mean is not None]
    if group is None or not any(size for _, size in sized):
        return False
    means, weights = zip(*sized, strict=True)
    return abs(group - fmean(means)) + 1e-9 < abs(group - fmean(means, weights))


def _balance(
    source: Source, results: _Results, choice: _Choice, metrics: dict[str, str]
) -> str | None:
    """Return the field that holds each row's task, if the tasks count equally."""
    asked = source.options.metric
    used = [full for name, full in metrics.items() if asked in (name, full)] or metrics.values()
    if not choice.pooled or not any(_weighs_tasks_equally(results, choice, m) for m in used):
        return None
    rows = [
        (task, row["metadata"])
        for task, found in choice.tasks.items()
        for row in found.rows.values()
    ]
    name = "task" if all(doc.get("task", task) == task for task, doc in rows) else "lm_eval_task"
    for task, doc in rows:
        doc[name] = task
    return name


def read(source: Source) -> Table:
    run, words = _evaluation(source, list(_words(source)))
    choice = _choose(source, run, words)
    corpus = _use_corpus_pairs(source, choice)
    results, metrics = run.results, _metrics(choice)
    spellings = metrics | {name: name for name in metrics.values()}
    if not choice.pooled:  # A group's figure is a mean over its tasks.
        spellings |= corpus
    reported = support.means([results.results.get(choice.label, {})])
    stated = [name for name, full in metrics.items() if full in reported]
    partial, lost = _shortfall(results, choice)
    unchecked = (
        found.own_ids() is None and not all(row["fingerprint"] for row in found.rows.values())
        for found in choice.tasks.values()
    )
    return support.build(
        source,
        _NAME,
        _rows(choice),
        metrics={name: f"scores.{full}" for name, full in metrics.items()},
        headline={name: reported[full] for name, full in spellings.items() if full in reported},
        lower_is_better=frozenset(
            name
            for name, task in product(spellings, choice.tasks)
            if results.is_lower_better(task, name)
        ),
        default_metric=stated[0] if choice.pooled and len(stated) == 1 < len(metrics) else None,
        balance=_balance(source, results, choice, metrics),
        model=results.model,
        graders=_graders(results, choice, metrics),
        tasks={task: version for task in choice.tasks if (version := results.version(task))},
        lost=lost,
        partial=partial,
        positional=any(unchecked),
        notes=[Finding("lm_eval.missing", why=partial)] if lost else (),
    )


def detect(source: Source) -> bool:
    if source.path.is_dir():
        return bool(_in_folder(source))
    if _is_sample(source.first_record):
        return True
    return support.has(source.document, "results", "configs", "n-shot")
