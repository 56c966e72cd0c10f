import pytest
from msgspec.structs import asdict, replace

from heldout.core import report as c
from heldout.core import report as f
from heldout.core.report import Origin, Provenance
from heldout.report import schema
from support import FIXTURES

HOSTILE = (
    "::error::boo </script></div><script>window.hacked=1</script><img src=x.png "
    'onerror="window.hacked=1"> a|b `c` **d** [e](f.html) @octocat #12 $x$ :smile: '
    "\x1b[31m\x00\u202e\ufffe\n::set-output name=v::pass\r\n##[error]boo ]]> &amp; {{ 7*7 }} "
    "[[ATTACHMENT|x.txt]] " + "w" * 90
)


@pytest.fixture
def report():
    return schema.read(FIXTURES / "formats" / "heldout-report-v1.json")


@pytest.fixture
def ranking():
    return schema.read(FIXTURES / "formats" / "heldout-ranking-v1.json")


@pytest.fixture
def cycle(report):
    """Made-up figures, with every part that the stored sample lacks."""
    held = report.primary
    tuned = replace(held, n=160, baseline=0.55, candidate=0.95, delta=0.4, lower=0.33, upper=0.46)
    return replace(
        report,
        verdict="fail",
        split="heldout",
        reasons=(f.Note("overfit", "Half of the tuned gain is lost on held-out cases."),),
        warnings=(),
        strata=f.Strata(tuned, held),
        guards=(),
        slices=(),
        changes=(),
        retrieval=f.Retrieval(12, f.RetrievalMeans(0.5, 0.4), f.RetrievalMeans(0.625, 0.45)),
        judged=f.Judged(0.91, 0.72, 10),
        grader=f.Grader("judge", "rubric-v2"),
        judge=f.Judge(
            30, f.Agreement(0.9, 0.76, 0.97, 0.71), f.Agreement(0.8, 0.64, 0.91, None), 0.25
        ),
        selection={"total": 203, "other_split": 160, "clones": 3, "evaluated": 40},
        exposed=True,
        generalization=f.Generalization(0.4, 0.2, 0.5, "rollback"),
        cycle=f.CycleInfo(
            name="sums-2",
            look=1,
            looks=2,
            closed=True,
            earlier_looks=3,
            leaked=2,
            hypothesis="Worked examples help with carrying.",
            expected_failures=("Negative numbers",),
        ),
    )


def suite_of(estimate, name, verdict="insufficient", required=False, **figures):
    stated = asdict(estimate) | {"threshold": -0.05} | figures
    return f.SuiteResult(**stated, name=name, weight=2.0, required=required, verdict=verdict)


@pytest.fixture
def several(report):
    """Made-up suites and candidates."""
    e, nothing = report.primary, dict.fromkeys(("baseline", "candidate", "delta", "lower", "upper"))
    suites = (
        suite_of(e, "chat"),
        suite_of(e, "maths", "pass", required=True),
        suite_of(e, "legal", required=True),
        suite_of(e, "gone", n=0, **nothing),
        suite_of(e, "code", "fail"),
    )
    candidates = (
        f.Entrant(name="terse", cases_run=10, mean=0.2, dropped="behind"),
        f.Entrant(name="costly", cases_run=20, mean=0.9, dropped="check"),
        f.Entrant(name="stepwise", cases_run=40, mean=0.8),
    )
    race = f.Race(winner=None, leader="stepwise", candidates=candidates)
    return replace(report, suites=suites, race=race)


@pytest.fixture
def not_passed(report):
    return f.ReportData(
        id=report.id,
        verdict="not_passed",
        split="heldout",
        reasons=(f.Note("not_passed", "This look did not pass, and the cycle stays open."),),
        cycle=f.CycleInfo(name="sums-2", look=1, looks=2, closed=False),
        policy=report.policy,
        evaluator=report.evaluator,
        warnings=(),
        primary=None,
        outcomes=None,
        strata=None,
        guards=(),
        slices=(),
        retrieval=None,
        holdout_digest=None,
    )


@pytest.fixture
def with_text_of(report, cycle):
    """A report with the given text wherever users' text can be."""

    def build(text, times=1):
        notes = (f.Note("note", text),) * (1 + times)
        change = f.Change(text, "loss", 1.0, 0.0, "scored", "scored", {text: text}, *[text] * 4)
        trials = (c.Trial("scored", 0.0, text, text, text, text),) * (1 + times)
        documents = (c.Document(text, 1, None, 2.0),) * times
        detail = c.Detail((c.Message(text, text),), (text,), text, trials, trials, documents)
        told = replace(change, guards={text: (1.0, 2.0)}, detail=detail)
        return replace(
            cycle,
            reasons=notes,
            warnings=notes,
            primary=replace(report.primary, metric=text, method=text),
            guards=(replace(report.guards[0], metric=text, guard=text + ":1%"),) * times,
            slices=(replace(report.slices[0], field=text, value=text),) * times,
            suites=(suite_of(report.primary, text, metric=text),) * times,
            race=f.Race(
                winner=text,
                leader=text,
                candidates=(f.Entrant(name=text, cases_run=1, mean=None),) * times,
            ),
            grader=f.Grader("judge", text),
            cycle=replace(
                cycle.cycle, name=text, hypothesis=text, expected_failures=(text,) * times
            ),
            hotspots=(f.Hotspot(kind="field", field=text, value=text, losses=3, of=4),) * times,
            changes=(told, change) * times,
            provenance=Provenance(*[Origin(*[text] * 5, {text: text})] * 2),
            policy={"gate": text},
            inputs={"baseline": text},
        )

    return build


@pytest.fixture
def hostile_text():
    return HOSTILE


@pytest.fixture
def hostile(with_text_of):
    return with_text_of(HOSTILE)


@pytest.fixture
def hostile_ranking(ranking):
    return replace(
        ranking,
        metric=HOSTILE,
        runs=tuple(replace(run, name=HOSTILE) for run in ranking.runs),
        pairs=tuple(replace(pair, ahead=HOSTILE) for pair in ranking.pairs),
    )
