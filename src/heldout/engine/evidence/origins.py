"""What each run's file says of where it came from."""

from msgspec import UNSET

from heldout.engine.evidence import rulers
from heldout.model.provenance import Origin, Provenance
from heldout.readers import Run

_LONGEST = 300


def provenance(
    baseline: Run, candidate: Run, metric: str = "", *, hidden: bool = False
) -> Provenance:
    """`hidden` leaves out what could confirm a guess at a held-out value: digests and graders."""
    return Provenance(*(_origin(run, metric, hidden) for run in (baseline, candidate)))


def _origin(run: Run, metric: str, hidden: bool) -> Origin:
    table = run.table
    return Origin(
        table.name,
        None if hidden else table.sha256,
        table.format,
        _brief(table.model),
        None if hidden else _brief(rulers.stated(run, metric)[0]),
        dict(table.roles) or UNSET,
    )


def _brief(text: str | None) -> str | None:
    if not text or "\0" in text:  # Long text, of which only a digest was kept.
        return None
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
