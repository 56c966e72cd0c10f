from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from heldout import report
from heldout.cli import output
from heldout.core import phrases
from heldout.core.findings import Refusal
from heldout.core.options import Reading
from heldout.core.wording import CASE_DATA, Mask

if TYPE_CHECKING:
    from heldout.holdout.matcher import HoldoutMatcher
    from heldout.holdout.project import Project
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
    format: Literal["text", "json"] = "text",
) -> int:
    """Find copies of cases in prompts, training data or the optimize side. Exits 1 if any.

    It prints ids and places, never the text of a case.

    Example: `heldout leaks cases.jsonl --against prompts/ train.parquet`

    Args:
        cases: The full corpus. Under a seal, only its held-out cases are looked for.
        against: Tables, text files and folders to search. Without it, the held-out cases are
            looked for among the optimize cases.
        field: The field that holds a case's text. Tables that have it are searched only there.
        threshold: The least Jaccard similarity of two sets of words that makes a near copy.
        id_field: The field that holds the case id, or @position to number the cases.
        key_file: A secret key for the vault. Default: HELDOUT_KEY or HELDOUT_KEY_FILE.
        format: Text for people, or JSON.
    """
    from heldout.leaks import scan, scan_cases, search, text_field, texts_of
    from heldout.leaks.cases import require_input
    from heldout.leaks.index import require_threshold

    require_threshold(threshold)
    field = field and field.removeprefix("input=")  # As the other commands take it.
    with output.showing_progress():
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
                wanted,
                against,
                threshold=threshold,
                field=field,
                ignore=ignore,
                others=others.values(),
            )
        else:
            found = scan_cases(wanted, others, threshold=threshold)
    for note in (*suite.table.notes, *search.notes(found)):
        output.note(note)
    if not (found.files if against else others):
        raise Refusal.of("leaks_nowhere_to_search")
    if against and found.leaks and seal:
        _record(seal.project, suite, found.ids)
    if format == "json":
        output.data(report.as_json(found))
    else:
        noun = "held-out case" if held_out_only else "case"
        searched = (found.files, "file") if against else (len(others), "optimize case")
        output.prose(search.describe(found, noun, phrases.count(*searched)))
    return 1 if found.leaks else 0


def _record(project: "Project", suite: "Suite", ids: list[str]) -> None:
    from heldout.holdout import preflight

    counted = len(preflight.record(project, suite, ids))
    if counted:
        cases = phrases.count(counted, "case is", "cases are")
        output.note(f"{cases} recorded as leaked, and will score worst for every candidate.")
    if counted < len(ids):
        output.note(
            f"Not recorded: {phrases.count(len(ids) - counted, 'case')} that the plan's own scan "
            "does not find. To make them count, name their paths as `against` under [leaks] in "
            "the plan, seal, and scan again."
        )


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
        if (
            reading.id_field
            or seal
            or not (suite.table.format == "Ragas" and ids_are_inputs(suite))
        ):
            return suite, seal
    except Refusal as refusal:
        if reading.id_field is not None or not isinstance(refusal, NoIdField):
            if refusal.where is None or not refusal.where.startswith(cases):
                raise
            place = refusal.where.removeprefix(cases)
            where = (
                cases if "'" in place or '"' in place else refusal.where
            )  # A place may be a key.
            raise Refusal.of(refusal.finding.hiding(Mask(CASE_DATA)), where) from None
    output.note("The cases have no ids, so they are numbered from 1, in file order.")
    return _load(cases, reading.into(Reading, id_field=POSITION), key_file)


def _require_text(texts: dict[str, str], name: str) -> None:
    blank = sum(not text.strip() for text in texts.values())
    if blank == len(texts):
        raise Refusal.of("leaks_no_text", name)
    if all(case == text.strip() for case, text in texts.items()):
        raise Refusal.of("leaks_ids_are_text", name)
    if blank:
        output.note(f"Without text, so not looked for: {phrases.count(blank, 'case')}.")
