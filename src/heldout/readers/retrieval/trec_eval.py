"""What `trec_eval -q` prints: a measure, a query and a value on each line, and then the totals."""

import re
from collections.abc import Iterator

from heldout.core.findings import Refusal
from heldout.readers import columns
from heldout.readers.retrieval import lines
from heldout.readers.source import Source
from heldout.readers.table import Reader, Record, Table, TableBuilder

_MEASURE = (
    r"num_\w+|(gm_)?(map|bpref)|Rprec|recip_rank|infAP|utility|11pt_avg|(bin)?G|R?ndcg|ndcg_rel"
    r"|set_\w+|rbp(_\w+)?|(iprec_at_recall|(relative_)?P|recall|Rprec_mult|(ndcg|map)_cut|success"
    r"|unj)_[0-9.]+"
)
_TEXT = ("runid", "relstring")
_ROUNDING = 1.0001e-4  # Both the values and their mean are printed to four decimals.


def _words(line: str) -> list[str]:
    """A spreadsheet may have put quotes around them, or commas between them."""
    bare = line.replace('"', "")
    return words if len(words := bare.split()) == 3 else re.findall(r"[^\s,;]+", bare)


def _is_entry(line: str) -> bool:
    words = _words(line)
    if len(words) != 3:
        return False
    if words[:2] == ["runid", "all"] or (words[0].startswith("relstring") and words[2][0] == "'"):
        return True
    return bool(re.fullmatch(_MEASURE, words[0])) and lines.is_number(words[2])


def _detect(source: Source) -> bool:
    """A wrapper may print lines of its own first. After those, only the padding is a sure mark."""
    opening = source.head[:4096].decode(errors="replace").split("\n") if source.is_text else []
    padded = (line for line in opening if "  \t" in line and source.pick is None)
    return any(map(_is_entry, (*opening[:1], *padded)))


def _entries(source: Source) -> Iterator[tuple[int, list[str]]]:
    started = False
    for first, block in source.blocks():
        for number, line in enumerate(block.decode().split("\n"), first):
            started = started or _is_entry(line)
            if not started or not (words := _words(line)) or words[0].startswith("#"):
                continue
            if len(words) != 3 or not (words[0].startswith(_TEXT) or lines.is_number(words[2])):
                raise Refusal.of(
                    "malformed_trec.eval_line", f"{source.name} line {number}", line=line.strip()
                )
            yield number, words


def _read(source: Source) -> Table:
    queries: dict[str, dict[str, float]] = {}
    places: dict[str, int] = {}
    run = None
    for number, (measure, query, value) in _entries(source):
        if measure.startswith(_TEXT):
            run = value if measure == "runid" else run
        elif queries.setdefault(query, {}).setdefault(measure, float(value)) != float(value):
            raise Refusal.of(
                "malformed_trec.eval_value",
                f"{source.name} line {number}",
                measure=measure,
                query=query,
            )
        places.setdefault(query, number)
    totals = queries.pop("all", None)
    if not queries:
        raise Refusal.of("only_totals.trec_eval", source.name)
    if totals is None:
        raise Refusal.of("log_incomplete.trec_eval", source.name)
    # Counts are summed and gm_ measures are logarithms, so the mean of neither is the total.
    found = {name for row in queries.values() for name in row}
    measures = sorted(name for name in found if not name.startswith(("num_", "gm_")))
    headline = {}
    for name in totals.keys() & measures:
        values = [row[name] for row in queries.values() if name in row]
        mean = sum(values) / len(values)
        headline[name] = mean if abs(mean - totals[name]) <= _ROUNDING else totals[name]
    suite = source.options.role == "suite"
    rows = ((places[q], {"id": q} | ({} if suite else _record(row))) for q, row in queries.items())
    lost = max(0, int(min(totals.get("num_q", 0), 1e9)) - len(queries))
    return (
        TableBuilder(source.name, source.options)
        .extend(rows)
        .table(
            "trec_eval",
            metrics={name: f"scores.{name}" for name in measures},
            lower_is_better=frozenset(n for n in measures if n.startswith(("unj_", "rbp_resid"))),
            headline={} if suite else headline,
            model=run,
            lost=lost,
            partial="it does not list the queries that had no answer" if lost else None,
        )
    )


def _record(scores: dict[str, float]) -> Record:
    """Another number of relevant documents shows other judgements."""
    judged = f"{scores['num_rel']:g} relevant documents" if "num_rel" in scores else None
    return {"scores": scores, columns.GRADER: judged}


READER = Reader("trec_eval", _detect, _read)
