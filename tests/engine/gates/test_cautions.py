import pytest

import heldout
from support import codes, run_of


def steady(n):
    """Gains of about 0.05, which rule out a rare total loss only from some 60 cases on."""
    return run_of([0.5] * n), run_of([0.54 + 0.02 * (k % 2) for k in range(n)])


@pytest.mark.parametrize(("n", "bounded"), [(30, "insufficient"), (200, "pass")])
def test_a_pass_by_t_says_when_bounded_would_not_give_it(n, bounded):
    report = heldout.compare(*steady(n))
    assert (report.verdict, report.primary.method) == ("pass", "paired t")
    assert heldout.compare(*steady(n), method="bounded").verdict == bounded
    assert ("not_under_bounded" in codes(report.warnings)) == (bounded != "pass")


def test_gaffke_is_a_method():
    report = heldout.compare(run_of([0.5] * 62), run_of([0.55] * 62), method="gaffke")
    assert report.primary.p == pytest.approx(1.05**-62)


@pytest.mark.parametrize(("clusters", "said"), [(20, True), (59, False)])
def test_a_pass_on_few_clusters_says_what_could_be_unseen(clusters, said):
    repo = [k % clusters for k in range(236)]
    runs = run_of([0] * 236, repo=repo), run_of([k % 3 > 0 for k in range(236)], repo=repo)
    notes = [
        n.message
        for n in heldout.compare(*runs, cluster="repo").warnings
        if n.code == "unseen_clusters"
    ]
    assert ["as common as 14%" in note for note in notes] == [True] * said
