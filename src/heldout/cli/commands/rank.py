from typing import Annotated

from cyclopts import Parameter

from heldout.cli import output
from heldout.model.files import Files
from heldout.model.policy import Measurement
from heldout.render import RankingFormat


def rank(
    *runs: str,
    cases: str | None = None,
    id_field: str | None = None,
    trained_on: str | None = None,
    measurement: Annotated[
        Measurement, Parameter(name="*", group="Measurement", allow_leading_hyphen=True)
    ] = Measurement(),
    format: RankingFormat = "text",
    out: tuple[str, ...] = (),
) -> int:
    """Rank many runs, and say which cannot be told from the best.

    Example: `heldout rank runs/*.jsonl --cases cases.jsonl --out ranking.html`

    Args:
        runs: Two or more result files or folders.
        cases: The suite. It owns the denominator. Default: every case of any run.
        id_field: The field that holds the case id.
        trained_on: Ids that a run was tuned on; they and their relatives are left out.
        format: What to print.
        out: Also write the ranking to this file, in the format of its suffix. May repeat.
    """
    from heldout.commands.ranking import labelled, rank_runs

    output.check_targets(out, [*runs, cases, trained_on])
    files = Files(cases=cases, id_field=id_field, trained_on=trained_on)
    ranking = rank_runs(labelled(runs), files, measurement.asking())
    return output.deliver(ranking, format, out)
