"""Checks for copies: of an input, of one run in the other, and of a case in its prompt."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from heldout.core.findings import Finding
from heldout.diagnostics.base import Found, Inspection, case_means, doubtful, of_cases
from heldout.readers import cells, columns
from heldout.readers.harness.support import PROMPT
from heldout.schema import graders, hints, names
from heldout.schema.run import CASE, Run
from heldout.stats.base import Bools

_MANY_COPIES = 0.1  # From this share of the cases on, copies also overstate n.
_SAMPLED = 2000
_LONG = 40  # Bytes that two models do not write alike by chance. A digest has more.
_SAID = ("text", "content")
_FEWEST_LONG = 10
_NEARLY_ALL = 0.9
_LAST_LINE = r"(?m)^(.{12,})(?:\n.{0,11})*\s*\z"
_STATED_ANSWER = r"(?im)(?:answer|solution|^A)(?: is:?| ?:)\s*(.+?)\.?\s*$"


def repeated_inputs(inspection: Inspection) -> Iterator[Found]:
    """Yield the cases that count as independent although they have the input of another."""
    aligned, cases = inspection.aligned, inspection.aligned.cases
    is_stated = "input" in aligned.arms[-1].table.reading.roles or "input_ref" in cases.columns
    fields = ("input",) if is_stated else ("input", *names.QUESTIONS, "prompt", "inputs")
    if inspection.policy.cluster:
        return
    if (text := of_cases(aligned, fields)) is None:
        yield from () if is_stated else _repeated_texts(inspection)
        return
    distinct = text.drop_nulls().n_unique()
    if distinct == text.count() or (distinct == 1 and text.name != "input"):
        return  # One prompt or question throughout is an instruction.
    unit = pl.coalesce(name for name in ("input_ref", "id") if name in cases.columns)
    same = pl.struct("text", *{"expected"} & set(cases.columns))
    counted = cases.with_columns(text=text).select(
        first=unit.is_first_distinct(),
        copy=pl.col("text").is_not_null() & (unit != unit.first().over(same)),
    )
    copies = counted.filter("first")["copy"]
    if copies.sum() >= _MANY_COPIES * len(copies):
        yield Finding("repeated_inputs.many", copies=copies.sum(), column=text.name)
        return
    # A few copies matter only where they repeat a win, so the baseline gets its best there.
    before, after = case_means(aligned, (each.values for each in inspection.main))
    metric, run = inspection.main[0].metric, aligned.arms[0]
    won = counted["copy"].to_numpy() & (metric.sign * (after - before) > 0)
    metrics = frozenset([metric.name])
    yield from doubtful("repeated_inputs.won", run, won[run.case], metrics, column=text.name)


def _repeated_texts(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt if many cases share all their long text, and such copies always score alike."""
    aligned, size = inspection.aligned, inspection.aligned.cases.height
    if not all(arm.one_to_one(size) for arm in aligned.arms):
        return
    first, second = (arm.rows for arm in aligned.arms)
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
    if column.dtype != pl.String or column.name[:1] == "\0" or column.name in ("id", "oracle"):
        return False
    if graders.names_grader(column.name) or graders.is_reason(column.name):
        return False
    return 2 * (column.head(_SAMPLED).str.len_bytes() >= _LONG).sum() > min(len(column), _SAMPLED)


def identical_outputs(inspection: Inspection) -> Iterator[Found]:
    """Yield a doubt if two models wrote the same long outputs, as one cache would."""
    first, second = inspection.aligned.arms
    models = first.table.model, second.table.model
    if None in models or models[0] == models[1]:
        return
    before, after = map(_sampled, (first, second))
    shared = [name for name in before.columns if name in after.columns]
    has_expected = "expected" in inspection.aligned.cases.columns  # Else `answer` may be that.
    outputs = [n for n in shared if _names_output(n) and (n != "answer" or has_expected)]
    is_sure = bool(outputs) and _is_output(first)
    alike = _NEARLY_ALL if outputs else 1.0
    if not outputs:  # Any text may be the output, but it takes the same score on every case.
        inputs = (*names.CONTRACT, *names.PROMPTS, *names.QUESTIONS, *names.SUBJECTS)
        outputs = [n for n in shared if _is_prose(before[n]) and hints.words(n) not in inputs]
    long_and_same = 0
    for name in outputs:
        both = _by_case(before, name).join(_by_case(after, name), on=CASE).drop_nulls()
        same = both.filter(pl.col("text") == pl.col("text_right"))
        if same.height < _NEARLY_ALL * both.height:
            return
        if has_expected:  # The right answer is no coincidence.
            expected = inspection.aligned.cases["expected"].gather(same[CASE])
            same = same.filter(same["text"].ne_missing(cells.shortened(cells.as_ids(expected))))
        long_and_same += same.filter(pl.col("text").str.len_bytes() >= _LONG)["text"].n_unique()
    if long_and_same >= _FEWEST_LONG and (is_sure or _scored_alike(inspection, alike)):
        yield Finding("identical_outputs", baseline=models[0], candidate=models[1])


def _names_output(path: str) -> bool:
    return hints.holds_output(path) or (path.startswith("text.") and path.endswith(_SAID))


def _sampled(run: Run) -> pl.DataFrame:
    """Return the first rows. Of a provider's whole response, only what the model said is kept."""
    rows = run.rows.head(_SAMPLED)
    whole = rows.select(name for name in ["text"] if name in rows)
    said = {c.name: c for c in graders.inner_fields(whole, lambda name: name.endswith(_SAID))}
    return (
        rows.drop(set(names.TEXT) & set(rows.columns)).with_columns(said.values()) if said else rows
    )


def _by_case(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    texts = rows.select(CASE, text=cells.shortened(cells.as_ids(rows[name])))
    return texts.group_by(CASE).min()


def _is_output(run: Run) -> bool:
    """A plain table's `text` may as well be the input."""
    return run.table.metrics is not None or "text" in run.table.roles or not run.has("text")


def _scored_alike(inspection: Inspection, share: float) -> bool:
    """Return whether this share of the cases has one score in both runs, and not by being easy."""
    before, after = case_means(inspection.aligned, (each.values for each in inspection.main))
    unusual = (before != np.median(before)).sum()
    return bool((before == after).mean() >= share and (share < 1 or unusual >= _FEWEST_LONG))


def answers_in_prompts(inspection: Inspection) -> Iterator[Found]:
    """Yield the rows whose prompt has their own question, followed by its answer."""
    aligned = inspection.aligned
    for run in aligned.arms:
        for prompts in (column for column in run.rows if _is_prompt(column)):
            answers = of_cases(aligned, ("expected", *names.SUITE_ALIASES["expected"]))
            if answers is None:
                return
            given = of_cases(aligned, (*names.QUESTIONS, "input"))
            questions = _last_lines(prompts, run) if given is None else given[run.case]
            rows = {"prompt": prompts, "question": questions, "answer": answers[run.case]}
            yield from doubtful("prompt_holds_answer", run, _holds_answer(pl.DataFrame(rows)))


def _is_prompt(column: pl.Series) -> bool:
    name = hints.words(column.name)
    is_sent = name.endswith("_prompt") and not graders.names_grader(name)
    return column.dtype == pl.String and (column.name == PROMPT or name in names.PROMPTS or is_sent)


def _last_lines(prompts: pl.Series, run: Run) -> pl.Series:
    """Return each prompt's last full line as its question, unless another case ends with it too."""
    lines = pl.DataFrame({"line": prompts.str.extract(_LAST_LINE), "case": run.case})
    return lines.select(pl.when(pl.col("case").n_unique().over("line") == 1).then("line"))["line"]


def _holds_answer(rows: pl.DataFrame) -> Bools:
    """Options and passages hold the answer too. A worked example has it once more, or states it."""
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
