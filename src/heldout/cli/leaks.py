"""The command that looks for copies of cases."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from heldout.cli import output
from heldout.core import phrases
from heldout.core.findings import Finding, Refusal
from heldout.core.options import Reading
from heldout.core.wording import CASE_DATA, Mask
from heldout.report import PlainFormat

if TYPE_CHECKING:
    from heldout.holdout.matcher import HoldoutMatcher
    from heldout.leaks import Scan
    from heldout.schema.suite import Suite


def leaks(
    cases: str,
    /,
    *,
    against: Annotated[tuple[str, ...], Parameter(consume_multiple=1)] = (),
    field: str | None = None,
    threshold: float = 0.8,
    id_field: str | None = None,
    key_file: str | None = None,
    accept: tuple[str, ...] = (),
    format: PlainFormat = "text",
) -> int:
    """Find copies of cases in prompts, training data or the optimize side. Exits 1 if any.

    It prints ids and places, never the text of a case. It exits 3 if it finds none, but could
    not read a damaged file.

    Example: `heldout leaks cases.jsonl --against prompts/ train.parquet`

    Args:
        cases: The full corpus. Under a seal, only its held-out cases are looked for.
        against: Tables, text files and folders to search. Without it, the held-out cases are
            looked for among the optimize cases.
        field: The field that holds a case's text. Tables that have it are searched only there.
        threshold: The least Jaccard similarity of two sets of words that makes a near copy.
        id_field: The field that holds the case id, or @position to number the cases.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        accept: Declare the doubt with this code harmless. May repeat.
        format: Text for people, or JSON.
    """
    from heldout.holdout import preflight
    from heldout.leaks import scan, scan_cases, search, text_field, texts_of
    from heldout.leaks.cases import require_input
    from heldout.leaks.index import require_threshold

    require_threshold(threshold)
    field = field and field.removeprefix("input=")  # As the other commands take it.
    suite, seal = _load(cases, Reading(id_field=id_field), key_file)
    held_out_only, planned = seal or not against, seal.state.plan.leaks.field if seal else None
    if seal and field is not None:
        require_input(suite, field, planned)
    source = text_field(suite, field or planned)
    wanted = texts_of(suite.side(True) if held_out_only else suite, source)
    others = texts_of(suite.side(False), source) if held_out_only else {}
    _require_text(wanted, cases)
    if against:
        ignore = [cases, *([str(seal.project.base / seal.state.plan.cases)] if seal else [])]
        found = scan(
            wanted, against, threshold=threshold, field=field, ignore=ignore, others=others.values()
        )
    else:
        found = scan_cases(wanted, others, threshold=threshold)
    limits = list(search.notes(found))
    for note in (*suite.table.notes, *(each.message for each in (*suite.table.findings, *limits))):
        output.note(note)
    if not (found.files if against else others):
        raise Refusal.of("leaks_nowhere_to_search")
    if against and found.leaks and seal:
        recorded = len(preflight.record(seal.project, suite, found.ids))
        _note_count("leaks_recorded", recorded)
        _note_count("leaks_not_recorded", len(found.ids) - recorded)
    searched = (found.files, "file") if against else (len(others), "optimize case")
    noun = "held-out case" if held_out_only else "case"
    output.show(found, format, *_describe(found, noun, phrases.count(*searched)))
    in_doubt = any(each.kind == "doubt" and each.code not in accept for each in limits)
    return 1 if found.leaks else 3 if in_doubt else 0


def _note_count(key: str, cases: int) -> None:
    if cases:
        output.note(Finding(key, cases=cases).message)


def _describe(scan: "Scan", noun: str, searched: str) -> list[Iterable[str]]:
    """Return the result as paragraphs. `noun` names a case; `searched`, where it was sought."""
    cases = phrases.count(scan.cases, noun)
    measure = f"Near copies share at least {100 * scan.threshold:g}% of their words (Jaccard)."
    if not scan.leaks:
        return [[f"No leaks of {cases} in {searched}.", measure]]
    best = {leak.id: leak.kind for leak in reversed(scan.leaks)}
    kinds = Counter[str](best.values())
    order = ("exact", "normalized", "near", "quoted")
    tally = ", ".join(f"{kinds[kind]:,} {kind}" for kind in order if kinds[kind])
    rows = [(leak.id, leak.kind, f"{leak.similarity:.3f}", leak.source) for leak in scan.leaks]
    return [
        [f"{len(best):,} of {cases} found in {searched}: {tally}.", measure],
        output.table([("id", "kind", "similarity", "source"), *rows], right=[2]),
    ]


def _load(
    cases: str, reading: Reading, key_file: str | None
) -> "tuple[Suite, HoldoutMatcher | None]":
    from heldout.api.loader import load_protected
    from heldout.holdout.filter import ids_are_inputs
    from heldout.readers.columns import POSITION
    from heldout.schema.case_ids import NoIdField

    try:
        suite, seal = load_protected(cases, reading, key_file)
        # The reader takes the questions of a Ragas test set for its ids, and ids are printed.
        shows_text = suite.table.format == "Ragas" and ids_are_inputs(suite)
        if reading.id_field or seal or not shows_text:
            return suite, seal
    except Refusal as refusal:
        if reading.id_field is not None or not isinstance(refusal, NoIdField):
            if refusal.where is None or not refusal.where.startswith(cases):
                raise
            # The place goes too, since it may be a key that holds a case's text.
            hidden = refusal.finding.hiding(Mask(CASE_DATA))
            raise Refusal.of("leaks_cases_hidden", cases, cause=hidden) from None
    output.note(Finding("leaks_numbered").message)
    return _load(cases, reading.into(Reading, id_field=POSITION), key_file)


def _require_text(texts: dict[str, str], name: str) -> None:
    blank = sum(not text.strip() for text in texts.values())
    if blank == len(texts):
        raise Refusal.of("leaks_no_text", name)
    if all(case == text.strip() for case, text in texts.items()):
        raise Refusal.of("leaks_ids_are_text", name)
    _note_count("leak_scan.blank", blank)
