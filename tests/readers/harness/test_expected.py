"""Every pair of logs gives the figures that were computed for it without heldout."""

import pytest
from pytest import approx

from support import LOGS, read_json

EXPECTED = read_json(LOGS / "expected.json")


def pairs():
    """(baseline, candidate, flags, figures), with only the flags that the pair needs."""
    for name, run in EXPECTED["inspect"]["runs"].items():
        for metric, figures in run["computed"].items() if name != "aborted" else ():
            yield *run["files"].values(), ["--metric", metric], figures

    runs = EXPECTED["promptfoo"]["runs"]
    chosen = {"success": [], "score": ["--metric", "score"]}
    for name, repeats in (("single", []), ("repeat3", ["--trials", "mean"])):
        before, after = runs[name]["files"].values()
        for metric, figures in runs[name]["computed"].items():
            # Each format against itself, and against the next.
            for files in (*zip(before, after), *zip(before, after[1:] + after[:1])):  # noqa: B905
                yield *files, chosen[metric] + repeats, figures
    for file in runs["matrix"]["files"]:
        for provider, metrics in runs["matrix"]["computed"].items():
            arms = [f"{file}#{provider}/{prompt}" for prompt in ("baseline", "candidate")]
            for metric, figures in metrics.items():
                yield *arms, chosen[metric], figures

    run = EXPECTED["lm-eval"]["runs"]["main"]
    for task, metrics in run["computed"].items():
        files = [next(file for file in arm if task in file) for arm in run["files"].values()]
        for metric, figures in metrics.items():
            yield *files, ["--metric", metric], figures
            yield "lm-eval/baseline", "lm-eval/candidate", ["--metric", metric], figures

    for run in EXPECTED["pydantic-evals"]["runs"].values():
        repeats = ["--trials", "mean"] if run["repeats"] > 1 else []
        for metric, figures in run["computed"].items():
            yield *run["files"].values(), ["--metric", metric, *repeats], figures

    for harness in ("deepeval", "pytest"):
        run = EXPECTED[harness]["runs"]["main"]
        yield *run["files"].values(), [], *run["computed"].values()


@pytest.mark.parametrize(
    ("baseline", "candidate", "flags", "figures"),
    [pytest.param(*pair, id=" ".join([*pair[:2], *pair[2]])) for pair in pairs()],
)
def test_pair(cli, baseline, candidate, flags, figures):
    result = cli("compare", LOGS / baseline, LOGS / candidate, *flags, "--format", "json")
    assert result.code in (0, 1, 3), result.err
    primary, wanted = result.json["primary"], figures["missing_as_zero"]
    counts = [primary[name] for name in ("n", "wins", "losses", "ties")]
    assert counts == [wanted[name] for name in ("cases", "wins", "losses", "ties")]
    means = [primary[name] for name in ("baseline", "candidate", "delta")]
    assert means == approx(
        [wanted[n] for n in ("baseline_mean", "candidate_mean", "mean_difference")]
    )
    holes = {arm: sum(found.values()) for arm, found in result.json["outcomes"].items()}
    assert holes == figures["rows_without_score"]
