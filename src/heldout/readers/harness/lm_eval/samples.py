"""One task's samples file, which has a row per document and filter, as a row per document."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from heldout.core.findings import Refusal
from heldout.readers import cells, columns
from heldout.readers.harness import support
from heldout.readers.source import Source
from heldout.readers.table import Record
from heldout.schema import names

NAME = "lm-eval"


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
class Samples:
    """`rows` is by doc_id, and scores are named METRIC,FILTER.

    `corpus` has the metrics, such as BLEU, that exist only for the task as a whole: by metric and
    filter, what each document adds to it.
    """

    rows: dict[int, Record] = field(default_factory=dict)
    lines: dict[int, int] = field(default_factory=dict)
    metrics: set[str] = field(default_factory=set)
    corpus: dict[str, dict[str, dict[int, Any]]] = field(default_factory=dict)

    def own_ids(self) -> list[str] | None:
        """The documents' own ids, if they have any."""
        docs = [row["metadata"] for row in self.rows.values()]
        for name in names.ID:
            labels = [cells.text_of(doc.get(name)) for doc in docs]
            if support.identifies(labels, range(len(docs))):
                return [str(label).strip() for label in labels]
        return None


def is_sample(record: object) -> bool:
    return support.has(record, "doc_id", "doc", "filtered_resps")


def _response(sample: _Sample) -> str | None:
    """The first raw reply. Multiple choice has none, only a likelihood for each choice."""
    first = support.first(support.first(sample.resps))
    return first if isinstance(first, str) else None


def _document(sample: _Sample) -> Record:
    hashes = (sample.doc_hash, sample.target_hash)
    # The prompt is not the input: it holds the template and the examples, which a change may edit.
    asked = (sample.doc.get(name) for name in ("input", "question", "problem", "prompt", "query"))
    return {
        "input": next((text for text in asked if isinstance(text, str)), None),
        "expected": cells.text_of(sample.target),
        "fingerprint": ":".join(filter(None, hashes)) or None,
        "text": _response(sample),
        "scores": {},
        "metadata": sample.doc | {"doc_id": sample.doc_id},
    }


def _shown(sample: _Sample) -> Record:
    """A choice is the continuation of one request. A filtered reply is the answer that counted."""
    replies = sample.filtered_resps if isinstance(sample.filtered_resps, list) else []
    if replies and isinstance(replies[0], str):
        return {"answer": replies[0]}
    requests = sample.arguments.values() if isinstance(sample.arguments, dict) else ()
    choices = [str(each.get("arg_1")).strip() for each in requests if isinstance(each, dict)]
    return {"choices": choices} if len(set(choices)) > 1 else {}


def _add_scores(found: Samples, sample: _Sample, record: Record, way: str) -> None:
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


def read(source: Source, filters: list[str]) -> Samples:
    """`filters` names them in the order of the rows, for versions whose rows do not."""
    found = Samples()
    seen: set[tuple[int, str]] = set()
    counts: Counter[int] = Counter()
    for line, record in support.lines(source):
        where = f"{source.name} line {line}"
        sample = support.typed(record, _Sample, NAME, where)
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
