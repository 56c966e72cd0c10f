"""Checks for copies: of an input, of one run in the other, and of a case in its prompt."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.core.findings import Finding
from heldout.diagnostics import traces
from heldout.diagnostics.base import Found, Inspection, case_means, doubtful
from heldout.diagnostics.traces import SAMPLED
from heldout.readers import cells, columns
from heldout.readers.harness.support import PROMPT
from heldout.schema import case_fields, failures, graders, hints, names
from heldout.schema.cases import AlignedRuns
from heldout.schema.run import CASE, Run
from heldout.stats.base import Bools, Floats

_MANY_COPIES = 0.1  # From this share of the cases on, copies also overstate n.
_FEW_IDS = 50
_BEYOND_CHANCE = 3  # Standard errors.
_FEWEST_LONG = 10
_NEARLY_ALL = 0.9
_MEDIA_FILE = r"(?i)^\S+\.(png|jpe?g|webp|pdf|wav|mp[34]|flac)$"
_LAST_LINE = r"(?m)^(.{12,})(?:\n.{0,11})*\s*\z"
_STATED_ANSWER = r"(?im)(?:answer|solution|^A)(?: is:?| ?:)\s*(.+?)\.?\s*$"


def find_repeated_inputs(inspection: Inspection) -> Iterator[Found]:
    """Yield the cases that count as independent, although they have the input of another.

    Spacing and letter case make no other input. --cluster does tell such copies apart.
    """
    aligned, cluster = inspection.aligned, inspection.policy.cluster
    cases = aligned.cases
    is_stated = "input" in aligned.arms[-1].table.reading.roles or "input_ref" in cases.columns
    fields = ("input",) if is_stated else graders.INPUTS
    if cluster and cluster not in fields:
        return
    if (given := _case_field(aligned, (cluster,) if cluster else fields)) is None:
        yield from () if is_stated or cluster else _repeated_texts(inspection)
        return
    text = given.str.replace_all(r"\s+", "").str.to_lowercase()
    distinct = text.drop_nulls().n_unique()
    if distinct == text.count() or (distinct == 1 and text.name != "input"):
        return  # One prompt or question throughout is an instruction.
    text = text if cluster or text.name == "input" else _with_materials(aligned, text)
    unit = pl.col("given") if cluster else pl.coalesce(c for c in ("input_ref", "id") if c in cases)
    same = pl.struct("text", *{"expected"} & set(cases.columns))
    counted = cases.with_columns(text=text, given=given).select(
        first=unit.is_first_distinct(),
        copy=pl.col("text").is_not_null() & (unit != unit.first().over(same)),
    )
    copies = counted.filter("first")["copy"]
    if copies.sum() >= _MANY_COPIES * len(copies):
        variant = "many" if distinct == given.drop_nulls().n_unique() else "respaced"
        yield Finding(f"repeated_inputs.{variant}", copies=copies.sum(), column=text.name)
        return
    # A few copies matter only where they repeat a win, so the baseline gets its best there.
    before, after = case_means(aligned, (each.values for each in inspection.main))
    metric, run = inspection.main[0].metric, aligned.arms[0]
    won = counted["copy"].to_numpy() & (metric.sign * (after - before) > 0)
    metrics = frozenset([metric.name])
    yield from doubtful("repeated_inputs.won", run, won[run.case], metrics, column=text.name)


def _with_materials(aligned: AlignedRuns, questions: pl.Series) -> pl.Series:
    """Return each question with the passages and files that make it another input."""
    first, second = (arm.rows for arm in aligned.arms)
    shared = (c for c in second if c.name in first and c.equals(first[c.name]))
    for column in (c for c in (*aligned.cases, *shared) if c.dtype == pl.String):
        is_given = _is_prose(column) or column.head(SAMPLED).str.contains(_MEDIA_FILE).any()
        is_given &= column.name != questions.name and not graders.is_output(column.name)
        if is_given and (material := _case_field(aligned, (column.name,))) is not None:
            questions = questions + material.fill_null("")
    return questions


def _case_field(aligned: AlignedRuns, wanted: tuple[str, ...]) -> pl.Series | None:
    """Return the first of these fields that the cases or the last run has, as each case's text."""
    run, size = aligned.arms[-1], aligned.cases.height
    for name in wanted:
        if column := columns.find(aligned.cases.columns, name):
            return cells.as_ids(aligned.cases[column])
        if column := columns.find(run.rows.columns, name):
            text = cells.as_ids(run.rows[column])
            if run.one_to_one(size):
                return text
            least = _by_case(run.rows, text)
            return text.clear(size).scatter(least[CASE], least["text"])
    return None


def _by_case(rows: pl.DataFrame, text: pl.Series) -> pl.DataFrame:
    """Return one text for each case, whatever the order of its rows."""
    return rows.select(CASE, text=text).group_by(CASE).min().sort(CASE)


def _repeated_texts(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt if many cases share all their long text, and such copies always score alike."""
    aligned, size = inspection.aligned, inspection.aligned.cases.height
    if not all(arm.one_to_one(size) for arm in aligned.arms):
        return
    outputs = names.TEXT if "text" in aligned.arms[0].table.roles else ()  # One refusal may repeat.
    first, second = (arm.rows.drop(outputs, strict=False) for arm in aligned.arms)
    shared = [c for c in first if c.name in second and _is_prose(c) and c.equals(second[c.name])]
    in_suite = [c for c in aligned.cases if _is_prose(c) and c.name not in first]
    if not (texts := [c for c in (*shared, *in_suite) if c.n_unique() > 1]):
        return
    scores = [pl.Series(f"\0{n}", each.values) for n, each in enumerate(inspection.main)]
    distinct = pl.DataFrame(texts).n_unique()
    if size - distinct < _MANY_COPIES * size or pl.DataFrame(scores).n_unique() == 1:
        return
    if pl.DataFrame([*texts, *scores]).n_unique() == distinct:
        column = columns.bare(max(texts, key=pl.Series.n_unique).name)
        yield Finding("repeated_inputs.many", copies=size - distinct, column=column)


def _is_prose(column: pl.Series) -> bool:
    """Return whether a column's cells are mostly too long to be categories, and are no grader's."""
    name = column.name
    if column.dtype != pl.String or name[:1] == "\0" or hints.ends_in("u?id|key|oracle", name):
        return False
    return traces.is_mostly_long(column) and not (
        graders.names_grader(name) or graders.is_reason(name)
    )


def find_identical_outputs(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt if two models wrote the same long outputs, as one cache would."""
    (first, second), cases = inspection.aligned.arms, inspection.aligned.cases
    models = traces.model_of(first), traces.model_of(second)
    if None in models or models[0] == models[1]:
        return
    before, after = traces.first_rows(first), traces.first_rows(second)
    old_names, new_names = (
        dict.fromkeys((*run.rows.columns, *traces.kept_names(run, traces.OUTPUT)))
        for run in (first, second)
    )
    shared = [name for name in old_names if name in new_names]
    # Where nothing else is expected, `answer` may be that. A plain table's `text` may be the input.
    named = filter(hints.holds_output, shared)
    outputs = [name for name in named if name != "answer" or "expected" in cases]
    is_declared = first.table.metrics is not None or "text" in first.table.roles
    is_sure, alike = is_declared or not first.has("text"), _NEARLY_ALL
    is_sure |= traces.OUTPUT + "text" in first.rows
    if not outputs:  # Any text may be the output, but it takes the same score on every case.
        inputs = (*names.CONTRACT, *names.PROMPTS, *names.QUESTIONS, *names.SUBJECTS)
        outputs = [
            n
            for n in shared
            if n in before and _is_prose(before[n]) and names.words(n) not in inputs
        ]
        is_sure, alike = False, 1.0
    long_and_same = 0
    for name in outputs:
        old, new = _digests(first, before, name), _digests(second, after, name)
        both = old.join(new, on=CASE).drop_nulls()
        same = both.filter(pl.col("text") == pl.col("text_right"))
        if same.height < _NEARLY_ALL * both.height:
            return
        if "expected" in cases:  # The right answer is no coincidence.
            expected = cases["expected"].gather(same[CASE])
            same = same.filter(same["text"].ne_missing(traces.digest(cells.as_ids(expected))))
        long_and_same += int(same["text"].unique().str.ends_with(traces.LONG_MARK).sum())
    if long_and_same >= _FEWEST_LONG and (is_sure or _score_alike(inspection, alike)):
        yield Finding("identical_outputs", baseline=models[0], candidate=models[1])


def _digests(run: Run, rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return the digest of each case's text in a column of these rows, or as a save has it."""
    if traces.OUTPUT + name in run.rows:
        return _by_case(run.rows, run.rows[traces.OUTPUT + name].cast(pl.String))
    return _by_case(rows, traces.digest(cells.as_ids(rows[name])))


def find_regraded_outputs(inspection: Inspection) -> Iterator[Found]:
    """Yield the wins on unchanged outputs, if a grader's noise cannot explain them."""
    (before, after), metric = inspection.main, inspection.main[0].metric
    is_allowed = "grader" in inspection.policy.allow_difference or failures.is_usage(metric.name)
    if is_allowed or not before.recorded or (same := unchanged_rows(inspection)) is None:
        return
    gains = np.nan_to_num(np.sign(metric.sign * (after.values - before.values)))
    on_same = gains[same == 1]
    if on_same.sum() > _BEYOND_CHANCE * np.sqrt(np.abs(on_same).sum()):
        run, won = inspection.aligned.arms[0], (gains > 0) & (same != 0)
        yield from doubtful("ruler_unclear.rows", run, won, frozenset([metric.name]))


def unchanged_rows(inspection: Inspection) -> Floats | None:
    """Return `traces.same_work` of two plain tables, if they have one row for each case."""
    arms, size = inspection.aligned.arms, inspection.aligned.cases.height
    if not all(arm.table.metrics is None and arm.one_to_one(size) for arm in arms):
        return None
    return traces.same_work(arms[0], arms[-1], inspection.main[0].metric.name)


def find_repeats_in_ids(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt if the cases are numbered repeats of fewer, as `q1_run2` is one of `q1`."""
    aligned, ids = inspection.aligned, inspection.aligned.cases["id"]
    sample = ids.gather_every(len(ids) // _FEW_IDS + 1)
    if inspection.policy.cluster or not any(re.search(graders.REPEAT_IN_ID, i) for i in sample):
        return
    if _case_field(aligned, ("input_ref", *graders.INPUTS)) is not None:
        return  # The inputs themselves show which are copies.
    distinct = ids.str.replace(graders.REPEAT_IN_ID, "").n_unique()
    if 1 < distinct <= (1 - _MANY_COPIES) * len(ids):
        yield Finding("repeated_inputs.numbered", cases=len(ids), distinct=distinct)


def _score_alike(inspection: Inspection, share: float) -> bool:
    """Return whether this share of the cases has one score in both runs, and not by being easy."""
    before, after = case_means(inspection.aligned, (each.values for each in inspection.main))
    unusual = (before != np.median(before)).sum()
    return bool((before == after).mean() >= share and (share < 1 or unusual >= _FEWEST_LONG))


def find_answers_in_prompts(inspection: Inspection) -> Iterator[Found]:
    """Yield the rows whose prompt has their own question, followed by its answer."""
    aligned = inspection.aligned
    for run in aligned.arms:
        sent = columns.lookup(run.rows, "request.messages")
        for prompts in filter(_is_prompt, run.rows if sent is None else (*run.rows, sent)):
            answers = _case_field(aligned, ("expected", *names.SUITE_ALIASES["expected"]))
            if answers is None:
                return
            name = names.words(prompts.name)
            if name.endswith("messages"):
                prompts = pl.Series(map(_as_sent, prompts), dtype=pl.String)
            given = _case_field(aligned, (*names.QUESTIONS, "input"))
            questions = _last_lines(prompts, run) if given is None else given[run.case]
            if given is not None and hints.has_word("system|shots?|examples|demo[a-z]+", name):
                prompts = prompts + "\n" + questions  # It was sent ahead of the question.
            rows = {"prompt": prompts, "question": questions, "answer": answers[run.case]}
            yield from doubtful("prompt_holds_answer", run, _holds_answer(pl.DataFrame(rows)))


def _is_prompt(column: pl.Series) -> bool:
    name = names.words(column.name)
    is_named = column.name == PROMPT or name in (*names.PROMPTS, "messages", "request_messages")
    return column.dtype == pl.String and (is_named or graders.is_prompt(name))


def _as_sent(conversation: str | None) -> str:
    """Return a conversation's text up to the user's last turn. What follows is the reply."""
    turns = case_fields.messages(conversation)
    last = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=-1)
    return "\n".join(turn.text for turn in turns[: last + 1])


def _last_lines(prompts: pl.Series, run: Run) -> pl.Series:
    """Return each prompt's last full line as its question, unless another case ends with it too."""
    lines = pl.DataFrame({"line": prompts.str.extract(_LAST_LINE), "case": run.case})
    return lines.select(pl.when(pl.col("case").n_unique().over("line") == 1).then("line"))["line"]


def _holds_answer(rows: pl.DataFrame) -> Bools:
    """Return the prompts that state their answer, or have it once more than their last question.

    Options and passages hold the answer too, but they come with the question each time.
    """
    parts, answer = pl.col("prompt").str.split(pl.col("question")), pl.col("answer")
    later = rows.with_row_index().filter(
        pl.col("prompt").str.contains(answer, literal=True),
        pl.col("prompt").str.contains(pl.col("question"), literal=True),
    )
    later = later.with_columns(
        between=pl.when(parts.list.len() > 2).then(parts.list.get(1, null_on_oob=True)),
        tail=parts.list.last(),
    )
    word = r"(^|\W)" + answer.str.escape_regex() + r"(\W|$)"
    as_example = later.drop_nulls("between").filter(
        pl.col("between").str.count_matches(word) > pl.col("tail").str.count_matches(word)
    )
    as_hint = later.filter(pl.col("tail").str.extract(_STATED_ANSWER) == answer)
    return np.isin(np.arange(rows.height), pl.concat([as_example, as_hint])["index"])
