from heldout.cli import flags, reports
from heldout.model.files import Files, Reading
from heldout.model.policy import Measurement
from heldout.render import RankingFormat


def rank(
    *runs: str,
    cases: str | None = None,
    reading: flags.ReadingFlags = Reading(),
    trained_on: str | None = None,
    measurement: flags.MeasurementFlags = Measurement(),
    format: RankingFormat = "text",
    out: tuple[str, ...] = (),
) -> int:
    """Rank many runs, and say which cannot be told from the best.

    Example: `heldout rank runs/*.jsonl --cases cases.jsonl --out ranking.html`

    Args:
        runs: Two or more result files or folders.
        cases: The suite. It owns the denominator. Default: every case of any run.
        trained_on: Ids that a run was tuned on; they and their relatives are left out.
        format: What to print.
        out: Also write the ranking to this file, in the format of its suffix. May repeat.
    """
    from heldout.commands.ranking import labelled, rank_runs

    reports.check_targets(out, [*runs, cases, trained_on])
    files = reading.into(Files, cases=cases, trained_on=trained_on)
    ranking = rank_runs(labelled(runs), files, measurement.asking())
    return reports.deliver(ranking, format, out)
