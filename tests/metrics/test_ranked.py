import random
from pathlib import Path

import pytest

import heldout
from heldout import Refusal
from heldout.core.policy import Policy
from heldout.metrics.scoring import score
from heldout.schema import loading
from heldout.schema.cases import AlignedRuns
from heldout.schema.resolve import resolve
from support import PUBLIC, codes, needs_public, read_json, refused, write_jsonl

TREC_EVAL = {
    "map": "AP",
    "recip_rank": "RR",
    "P_5": "P@5",
    "P_30": "P@30",
    "recall_10": "R@10",
    "recall_100": "R@100",
    "ndcg_cut_10": "nDCG@10",
    "success_1": "Success@1",
    "Rprec": "Rprec",
    "ndcg": "nDCG",
    "map_cut_10": "AP@10",
}


def at_level(measure, level):
    family, at, cutoff = measure.partition("@")
    return measure if family == "nDCG" else f"{family}(rel={level}){at}{cutoff}"


def per_topic(run, qrels, measures):
    """Each measure's score on each topic, with the files read once."""
    aligned = AlignedRuns.of({"run": loading.read_run(run, "run")}, loading.read_suite(qrels))

    def by_topic(policy):
        (scored,) = score(aligned, resolve(aligned, policy), policy)
        found = zip(scored.run.rows["id"], scored.main.values, strict=True)
        return dict.fromkeys(aligned.cases["id"], 0.0) | dict(found)

    return {name: by_topic(Policy(metric=measure)) for name, measure in measures.items()}


def mean(items, relevant, metric):
    run = [{"id": "q", "items": items}]
    cases = [{"id": "q", "expected": relevant}]
    return heldout.compare(run, run, cases=cases, metric=metric).primary.baseline


@needs_public
@pytest.mark.parametrize(
    ("printed", "qrels", "run", "level"),
    [
        ("out.test.aq", "qrels.test", "results.test", 1),
        ("out.test.aqc", "qrels.test", "results.trunc", 1),
        ("out.test.aql", "qrels.rel_level", "results.test", 2),
    ],
)
def test_trec_evals_own_test_output_is_reproduced_per_topic(printed, qrels, run, level):
    folder = PUBLIC / "trec-eval-test"
    measures = {name: at_level(measure, level) for name, measure in TREC_EVAL.items()}
    ours = per_topic(folder / run, folder / qrels, measures)
    checked = set()
    for name, topic, value in map(str.split, (folder / printed).read_text().splitlines()):
        if name in ours:
            scores = ours[name]
            found = sum(scores.values()) / len(scores) if topic == "all" else scores[topic]
            assert found == pytest.approx(float(value), abs=5.1e-5), (name, topic)
            checked.add(name)
    assert checked == set(TREC_EVAL)


@needs_public
@pytest.mark.parametrize("run", ["NLPR03vb10", "aplrob03a", "pircRBa1", "rutcor03100", "uic0301"])
def test_robust03_per_topic(run):
    folder = PUBLIC / "trec-robust03"
    theirs = read_json(folder / "expected.json")["computed"]["runs"][run]["per_topic"]
    measures = TREC_EVAL | {"recip_rank_at_10": "RR@10"}
    measures = {name: measure for name, measure in measures.items() if name in theirs["303"]}
    ours = per_topic(folder / "runs" / f"{run}.run", folder / "qrels.txt", measures)
    assert len(ours) == 9
    for name, scores in ours.items():
        assert scores == pytest.approx({t: values[name] for t, values in theirs.items()}, abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_agreement_with_pytrec_eval_on_runs_full_of_ties(seed, monkeypatch):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    monkeypatch.setattr("heldout.readers.source._BLOCK", 4000)
    monkeypatch.setattr("heldout.readers.retrieval._PIECE", 150)
    monkeypatch.setattr("heldout.oracles.ranking._PIECE", 300)
    rng, level = random.Random(seed), 1 + seed % 2
    documents = [f"{prefix}{n}" for prefix in ("d", "D", "é", "") for n in range(15)]
    scores = [0.0, -0.0, 1.0, 1 + 1e-9, 1 + 1e-6, 16777216.0, 16777217.0, -2.5]
    qrels = {
        f"q{n}": {
            d: rng.choice([-1, 0, 0, 1, 2, 3]) for d in rng.sample(documents, rng.randint(4, 20))
        }
        for n in range(30)
    }
    run = {
        f"q{n}": {d: rng.choice(scores) for d in rng.sample(documents, rng.randint(1, 50))}
        for n in range(3, 33)
    }
    lines = [f"{q} Q0 {d} 1 {s!r} t\n" for q, found in run.items() for d, s in found.items()]
    if seed > 1:
        rng.shuffle(lines)
    Path("a.run").write_text("".join(lines), encoding="utf-8")
    judged = [f"{q} 0 {d} {g}\n" for q, grades in qrels.items() for d, g in grades.items()]
    Path("qrels").write_text("".join(judged), encoding="utf-8")
    # pytrec_eval has 32-bit scores, where trec_eval 10 has doubles. It gets each score's place.
    order = sorted(set(scores))
    places = {q: {d: order.index(s) for d, s in found.items()} for q, found in run.items()}
    theirs = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_EVAL), level).evaluate(places)
    measures = {name: at_level(measure, level) for name, measure in TREC_EVAL.items()}
    for name, ours in per_topic("a.run", "qrels", measures).items():
        assert ours == pytest.approx({q: theirs[q][name] if q in theirs else 0 for q in qrels}), (
            name
        )


@pytest.mark.parametrize("order", ["abc", "cba", "bac"])
def test_a_constant_scorer_gains_nothing_from_line_order(order):
    Path("a.run").write_text("".join(f"q Q0 {d} 1 1.0 t\n" for d in order))
    Path("qrels").write_text("q 0 a 1\n")
    assert heldout.compare("a.run", "a.run", cases="qrels", metric="RR").primary.baseline == 1 / 3


def test_a_query_missing_from_a_run_scores_zero():
    Path("a.run").write_text("q1 Q0 a 1 1.0 t\n")
    Path("qrels").write_text("q1 0 a 1\nq2 0 b 1\n")
    report = heldout.compare("a.run", "a.run", cases="qrels", metric="RR")
    assert (report.primary.n, report.primary.baseline) == (2, 0.5)
    assert report.outcomes.baseline.absent == 1


def test_a_repeated_document_is_credited_once_and_takes_a_rank():
    assert mean(["p", "p", "p"], ["p", "q", "r"], "R@3") == 1 / 3
    assert mean(["x", "x", "p", "p"], ["p"], "AP") == 1 / 3


def test_ids_in_lists_are_text_and_an_empty_list_scores_zero():
    assert (
        mean([7, 1], ["1"], "RR")
        == mean(["7", "1"], [1], "mrr")
        == mean(["7", "1"], 1, "RR")
        == 0.5
    )
    assert mean([], ["1"], "nDCG@10") == 0


def test_errors_and_missing_lists_are_holes_that_score_zero():
    cases = [{"id": n, "expected": ["a"]} for n in range(3)]
    good = [{"id": n, "items": ["a"]} for n in range(3)]
    bad = [{"id": 0, "items": ["a"], "error": "timeout"}, {"id": 1}]
    report = heldout.compare(good, bad, cases=cases, metric="R@1")
    holes = report.outcomes.candidate
    assert (report.primary.candidate, holes.error, holes.ungraded, holes.absent) == (0, 1, 1, 1)


def test_judged_shares_are_reported_and_a_gap_warns():
    cases = [{"id": n, "expected": {"a": 1, "b": 0, "c": -1}} for n in range(30)]
    pooled = [{"id": n, "items": ["b", "a", "x"]} for n in range(30)]
    novel = [{"id": n, "items": ["a", "x", "c"]} for n in range(30)]
    report = heldout.compare(pooled, novel, cases=cases, metric="RR@2")
    assert (report.judged.baseline, report.judged.candidate, report.judged.depth) == (1, 0.5, 2)
    assert "judged_differs" in codes(report.warnings)
    report = heldout.compare(pooled, novel, cases=cases, metric="RR")
    assert "judged_differs" not in codes(report.warnings)


def test_the_id_binds_the_ranking_below_the_cutoff():
    def report_id(items):
        run = [{"id": "q", "items": items}]
        return heldout.compare(run, run, cases=[{"id": "q", "expected": ["a"]}], metric="P@1").id

    assert report_id(["a", "b", "c"]) != report_id(["a", "c", "b"])


def test_a_ranked_recall_case_keeps_its_grades():
    cases = [{"id": "q", "oracle": "ranked_recall:k=1", "expected": {"a": 1, "b": 4}}]
    run = [{"id": "q", "items": ["a"]}]
    assert heldout.compare(run, run, cases=cases, metric="nDCG@1").primary.baseline == 1 / 4


def mixed_suite(ranked):
    oracle = {"kind": "ranked_recall", "expected_items": ["a"], "k": 2}
    cases = [{"id": f"r{n}", "oracle": oracle} for n in range(ranked)]
    cases += [{"id": f"t{n}", "oracle": "exact", "expected": "a"} for n in range(40)]
    runs = ([{"id": c["id"], "items": [d], "text": d} for c in cases] for d in "ba")
    return {"baseline": next(runs), "candidate": next(runs), "cases": cases}


@pytest.mark.parametrize(("ranked", "verdict"), [(10, "insufficient"), (30, "pass")])
def test_in_a_mixed_suite_a_rank_measure_has_its_own_n(ranked, verdict):
    report = heldout.compare(**mixed_suite(ranked), metric="R@2")
    assert (report.primary.n, report.verdict) == (ranked, verdict)
    report = heldout.compare(**mixed_suite(ranked), guard="R@2:0.05")
    assert (report.primary.n, report.guards[0].n, report.verdict) == (ranked + 40, ranked, verdict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no measure to score them by.*nDCG@10"),
        ({"metric": "bpref"}, "Name a rank measure"),
        *(({"metric": m}, "not a rank measure") for m in ("P", "R@0", "AP(x=1)", "nDCG(rel=2)@5")),
        ({"metric": "RR", "range": "0:1"}, "--range has no meaning"),
        ({"metric": "RR", "guard": "AP:0.1:lower"}, "has no meaning for AP"),
        ({"metric": "RR", "cases": [{"id": "q"}]}, "needs relevance judgements"),
        ({"metric": "RR", "cases": [{"id": "q", "expected": {"a": "x"}}]}, "expected of case 'q'"),
    ],
)
def test_refusals(options, message):
    run = [{"id": "q", "items": ["a"]}]
    with pytest.raises(Refusal, match=message):
        heldout.compare(run, run, **{"cases": [{"id": "q", "expected": ["a"]}]} | options)


@pytest.mark.parametrize("items", ["a b", [["a"]], [None], {"a": 1.0}])
def test_items_that_are_no_list_of_ids_are_refused_with_their_line(items):
    run = write_jsonl("a.jsonl", [{"id": "p", "items": []}, {"id": "q", "items": items}])
    with refused("malformed_output", "line 2: items of case 'q'"):
        heldout.compare(run, run, cases=[{"id": "q", "expected": ["a"]}], metric="RR")
