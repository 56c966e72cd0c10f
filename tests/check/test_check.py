"""`heldout check`, on synthetic results."""

import json
import shlex
import sys
from pathlib import Path

import pytest
import tomlkit
from repositories import commit_all

import heldout
from support import codes, pair_of, read_json, refused, run_of, write_jsonl

NO_WORSE = {"gate": "no_worse", "margin": 0.05}


def policy(suites=None, **keys):
    table = keys | ({"suites": suites} if suites else {})
    Path("heldout.toml").write_text(tomlkit.dumps({"check": table}))


def files(name, old, new, **keys):
    paths = {"baseline": f"{name}-old.jsonl", "candidate": f"{name}.jsonl"}
    write_jsonl(paths["baseline"], old), write_jsonl(paths["candidate"], new)
    return paths | keys


def suite(name, wins, losses, n, **keys):
    return files(name, *pair_of(wins, losses, n - wins - losses), **keys)


def saved(name, passing, n=400, **keys):
    """A suite whose baseline is its save, and whose first cases pass."""
    write_jsonl(f"{name}.jsonl", run_of([int(i < passing) for i in range(n)]))
    return {"candidate": f"{name}.jsonl"} | keys


def verdicts(report):
    return {each.name: each.verdict for each in report.suites}


# Wins, losses, cases and weight of each suite; the gate; the gain, p and the interval.
REFERENCE = [
    ([(4, 0, 10, 1), (15, 6, 100, 1)], {}, (0.245, 0.0281523543, 0.0284471016, 0.4213027624)),
    ([(0, 0, 10, 1), (30, 6, 100, 1)], {}, (0.12, 0.1078344132, -0.0342800835, 0.2595538996)),
    ([(4, 1, 20, 20), (15, 6, 100, 100)], {}, (0.1, 0.0144796371, 0.0227438245, 0.1768029416)),
    (
        [(2, 2, 30, 2), (5, 4, 60, 1), (9, 10, 120, 1)],
        NO_WORSE,
        (0.0020833333, 0.1684271954, -0.0794311646, 0.0834951608),
    ),
]


@pytest.mark.parametrize(("layout", "gate", "figures"), REFERENCE)
def test_the_average_has_the_reference_values(layout, gate, figures):
    tables = {f"s{i}": suite(f"s{i}", *s[:3], weight=s[3]) for i, s in enumerate(layout)}
    policy(tables, **gate)
    report = heldout.check()
    found = report.primary
    assert (found.delta, found.p, found.lower, found.upper) == pytest.approx(figures, abs=1e-6)
    assert report.verdict == ("pass" if figures[1] < 0.05 else "insufficient")
    assert [(s.wins, s.losses, s.n, s.weight) for s in report.suites] == layout


def test_scores_are_shares_of_each_range_and_less_may_be_better():
    marks = files("marks", run_of([40, 60] * 20), run_of([50, 70] * 20), range="0:100", margin=0.1)
    errors = files("errors", run_of([5, 7] * 20), run_of([2, 4] * 20), range="0:10")
    policy({"marks": marks, "errors": errors | {"lower_is_better": True}})
    report = heldout.check()
    assert (report.primary.baseline, report.primary.candidate) == pytest.approx((0.45, 0.65))
    assert [(s.delta, s.threshold) for s in report.suites] == [(10, -10), (-3, 0)]


def test_a_suite_that_falls_fails_a_better_average_and_its_cases_name_it(cli):
    policy({"up": suite("up", 120, 0, 200), "down": suite("down", 0, 40, 200)})
    report = heldout.check()
    assert (report.verdict, verdicts(report)) == ("fail", {"up": "pass", "down": "fail"})
    assert report.reasons[0].code == "suite_regressed" and "'down'" in report.reasons[0].message
    assert (report.changes[0].id, report.changes[0].fields) == ("down/q000", {"suite": "down"})
    assert report.to_frame()["suite"].value_counts()["count"].to_list() == [200, 200]
    outs = [f"--out=report.{suffix}" for suffix in ("json", "md", "html", "xml", "txt")]
    assert cli("check", *outs).code == 1
    assert all("down" in Path(out[6:]).read_text("utf-8") for out in outs)
    assert heldout.Report.load("report.json").id == report.id
    assert "[verify_suites]" in cli("verify", "report.json").err


@pytest.mark.parametrize(
    ("losses", "keys", "verdict", "code"),
    [
        (3, {}, "pass", "better"),
        (3, {"required": True, "margin": 0.05}, "insufficient", "suite_required"),
        (0, {"required": True, "margin": 0.05}, "pass", "better"),
        (8, {"margin": 0.05}, "insufficient", "suite_dropped"),
        (8, {"margin": 0.05, "accept": "suite_dropped"}, "pass", "better"),
        (8, {"margin": 0.1}, "pass", "better"),
        (8, {}, "fail", "suite_regressed"),
        (5, {}, "pass", "better"),  # 1/32 is under alpha, but not under half of it.
    ],
)
def test_a_suites_margin(losses, keys, verdict, code):
    policy({"up": suite("up", 60, 0, 100), "down": suite("down", 0, losses, 100, **keys)})
    report = heldout.check()
    assert (report.verdict, report.reasons[0].code) == (verdict, code)
    assert ("'down'" in report.reasons[0].message) == bool(losses)


def test_the_average_may_not_rest_on_one_suites_holes():
    old, new = pair_of(40, 0, 60)
    crashed = [{"id": row["id"], "error": "timeout"} for row in old[:40]] + old[40:]
    tables = {"a": files("a", crashed, new), "b": suite("b", 0, 0, 100)}
    policy(tables)
    assert codes(heldout.check().reasons) == ["rests_on_holes"]
    policy(tables | {"b": tables["b"] | {"trust_holes": True}})
    assert not heldout.check()
    policy(tables | {"a": tables["a"] | {"trust_holes": True}})
    assert heldout.check().outcomes.baseline.error == 40 and heldout.check()


def test_the_average_may_not_rest_on_one_suites_doubtful_rows():
    old, new = pair_of(40, 0, 60)
    old = [row | {"finish_reason": "length" if i < 40 else "stop"} for i, row in enumerate(old)]
    new = [row | {"finish_reason": "stop"} for row in new]
    (doubt,) = codes(heldout.compare(old, new).reasons)
    policy({"a": files("a", old, new), "b": suite("b", 0, 0, 100)})
    assert codes(heldout.check().reasons) == [doubt]
    policy({"a": files("a", old, new, accept=doubt), "b": suite("b", 0, 0, 100)})
    assert heldout.check() and heldout.check().accepted == (doubt,)


def test_a_suites_guard_and_must_pass_cases_bind():
    up, scores = suite("up", 60, 0, 100), [1] * 99 + [0]
    old, new = (run_of(scores, cost=[cost] * 100) for cost in (1.0, 2.0))
    policy({"up": up, "b": files("b", old, new, guard="cost:10%")})
    report = heldout.check()
    assert (report.verdict, report.guards[0].metric) == ("fail", "b/cost")
    write_jsonl("cases.jsonl", [{"id": row["id"], "must_pass": True} for row in old])
    policy({"up": up, "b": files("b", old, new, cases="cases.jsonl")})
    assert heldout.check().reasons[0].code == "must_pass_failed"


def test_a_suite_without_results_stops_a_pass(cli):
    tables = {"up": suite("up", 60, 0, 100), "gone": suite("gone", 0, 0, 10, margin=0.9)}
    policy(tables)
    write_jsonl("gone.jsonl", [{"id": f"q{i:03}", "score": 0, "error": "down"} for i in range(10)])
    assert cli("check").code in (2, 3)
    Path("gone.jsonl").write_text("")
    assert cli("check").code == 2
    Path("gone.jsonl").unlink()
    assert "'gone'" in cli("check").err


@pytest.mark.parametrize("less_is_better", [False, True])
def test_a_gain_that_only_the_average_shows_is_not_lost_in_small_steps(cli, less_is_better):
    def score(good):
        passing, keys = (100 - good, {"lower_is_better": True}) if less_is_better else (good, {})
        tables = {f"s{i}": saved(f"s{i}", passing, 100, **keys) for i in range(8)}
        policy(tables, gate="no_worse", margin=0.025)

    def anchors():
        return {each["anchor"] for each in cli("check", "--save", "--format", "json").json["saves"]}

    score(70)
    assert anchors() == {True}
    assert anchors() == {False}
    score(74)  # Four wins and no loss: p = 1/16 in each suite, and 2**-32 in all eight.
    assert anchors() == {True}
    score(73)
    assert heldout.check().passed
    assert anchors() == {False}
    score(72)
    assert heldout.check().reasons[0].code == "drift_inconclusive"


def test_results_may_not_count_in_two_suites():
    policy({"a": (both := suite("a", 4, 0, 40)), "b": both})
    with refused("case_in_two_suites"):
        heldout.check()


@pytest.mark.parametrize(("own", "outer", "who"), [(0.03, 0.2, "'a'"), (0.2, 0.02, "average")])
def test_small_losses_add_up_against_the_anchor(cli, own, outer, who):
    def state(passing):
        tables = {"a": saved("a", passing, margin=own), "b": saved("b", 300, margin=own)}
        policy(tables, gate="no_worse", margin=outer)

    for passing in range(360, 328, -2):
        state(passing)
        assert cli("check", "--save").code == 0
    state(328)
    report = heldout.check()
    assert report.verdict == "fail" and report.reasons[0].code == "drift"
    assert who in report.reasons[0].message
    state(330)
    assert cli("check", "--save", "--anchor").code == 0
    state(328)
    assert heldout.check()


@pytest.mark.parametrize("how", ["removed", "edited"])
def test_the_average_may_not_rest_on_one_suites_edits(cli, how):
    cases = [{"id": f"q{i:03}", "input": f"question {i}"} for i in range(400)]
    write_jsonl("cases.jsonl", cases)
    write_jsonl("a.jsonl", [case | {"score": 1} for case in cases])
    a = {"candidate": "a.jsonl", "margin": 0.5} | (
        {"cases": "cases.jsonl"} if how == "removed" else {}
    )
    policy({"a": a, "b": saved("b", 300)}, **NO_WORSE)
    assert cli("check", "--save").code == 0 and heldout.check()
    broken = [case | {"input": "other", "score": 0} for case in cases[:100]] * (how == "edited")
    write_jsonl("cases.jsonl", cases[100:])
    write_jsonl("a.jsonl", broken + [case | {"score": 1} for case in cases[100:]])
    assert heldout.check().verdict == "insufficient"


def test_one_suite_is_a_plain_comparison_from_any_folder(cli, monkeypatch):
    keys = suite("main", 20, 2, 100)
    policy(**keys)
    assert cli("check", "--out", "report.json").code == 0
    assert cli("verify", "report.json", *keys.values()).code == 0
    plain = heldout.compare(*keys.values())
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    assert (heldout.check().id, heldout.check().warnings) == (plain.id, ())
    assert Path.cwd().name == "sub"


def test_both_margins_hold_for_one_suite():
    policy({"a": suite("a", 0, 0, 100, margin=0.2)}, gate="no_worse", margin=0.01)
    assert heldout.check().verdict == "insufficient"


def test_saves_are_all_made_or_none(cli):
    policy({"a": saved("a", 1), "b": {"candidate": "absent.jsonl"}})
    assert cli("check", "--save").code == 2
    assert not list(Path().glob(".heldout-baselines/*/*"))


@pytest.mark.parametrize("keys", [{"baseline": "a.jsonl"}, {"baseline": "@b"}, {"labels": "l.csv"}])
def test_no_save_is_made_that_would_not_be_the_suites_baseline(cli, keys):
    policy({"a": saved("a", 1, **keys), "b": saved("b", 1)})
    assert "[baseline_not_a_save]" in cli("check", "--save").err


def commanded(passing, n=400):
    Path("system.py").write_text(
        "import json, sys\n"
        "with open(sys.argv[2] + '/results.jsonl', 'w') as out:\n"
        "    for case in map(json.loads, open(sys.argv[1])):\n"
        "        score = int(int(case['id'][1:]) < int(sys.argv[3]))\n"
        "        print(json.dumps({'id': case['id'], 'score': score}), file=out)\n"
    )
    write_jsonl("cases.jsonl", [{"id": f"q{i:03}"} for i in range(n)])
    command = f"{shlex.quote(sys.executable)} -S system.py {{cases}} {{out}} {passing}"
    return {"cases": "cases.jsonl", "command": command}


def test_one_suite_with_a_command_stops_early(cli):
    policy(**commanded(40))
    assert cli("check", "--save").code == 0
    policy(**commanded(380))
    assert cli("check", "--work", "work", "--out", "report.json").code == 0
    assert read_json("report.json")["run"]["cases_run"] < 400
    assert cli("verify", "report.json").code == 0


def test_among_several_a_command_runs_every_case(cli):
    policy({"a": commanded(40), "b": saved("b", 300)})
    assert cli("check", "--save").code == 0
    policy({"a": commanded(380), "b": saved("b", 300)})
    report = heldout.check()
    assert report and (report.suites[0].n, report.suites[0].wins) == (400, 340)


def test_among_several_a_command_gets_no_second_chance(cli):
    tables = {"a": commanded(40), "b": saved("b", 300)}
    policy(tables, gate="regression")
    assert cli("check", "--save").code == 0
    stumble = "import os\nif not os.path.exists('up'):\n    os.mkdir('up')\n    raise OSError\n"
    Path("system.py").write_text(stumble + Path("system.py").read_text())
    with refused("command_failed"):
        heldout.check()
    assert heldout.check().passed


@pytest.mark.parametrize(
    "first", [[], [{"must_pass": False}], [{"w": 0.001}], [{"topic": "other"}]]
)
def test_a_change_cannot_loosen_its_gate_through_the_cases(cli, first):
    cases = [{"id": f"q{i:03}", "must_pass": i == 0, "w": 1, "topic": "t"} for i in range(100)]
    write_jsonl("cases.jsonl", cases)
    keys = {"cases": "cases.jsonl", "weight": "w", "slice": "topic", "gate": "regression"}
    policy(**saved("main", 80, 100), **keys)
    cli("check", "--save")
    base = commit_all()
    added = cases[1] | {"id": "new", "w": 0.5}
    write_jsonl("cases.jsonl", [cases[0], cases[1] | {"must_pass": True}, *cases[2:], added])
    assert heldout.check(policy_from=base).passed
    write_jsonl("cases.jsonl", [*(cases[0] | edit for edit in first), *cases[1:]])
    with refused("check_file_edited"):
        heldout.check(policy_from=base)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
@pytest.mark.parametrize("baseline", ["link.jsonl", "linked/old.jsonl"])
def test_a_change_cannot_edit_a_baseline_behind_a_link(baseline):
    Path("runs").mkdir()
    write_jsonl("runs/old.jsonl", run_of([1] * 100))
    Path("link.jsonl").symlink_to("runs/old.jsonl"), Path("linked").symlink_to("runs")
    policy(**saved("main", 50, 100), baseline=baseline, gate="regression")
    base = commit_all()
    assert heldout.check(policy_from=base).verdict == "fail"
    write_jsonl("runs/old.jsonl", run_of([0] * 100))
    with refused("check_file_edited"):
        heldout.check(policy_from=base)


def test_a_change_cannot_loosen_its_own_gate(cli):
    policy(**saved("main", 300), **NO_WORSE)
    cli("check", "--save")
    base = commit_all()
    policy(**saved("main", 200), gate="no_worse", margin=0.5)
    assert heldout.check() and heldout.check(policy_from=base).verdict == "fail"
    cli("check", "--save", "--anchor")
    Path("heldout.toml").unlink()
    assert heldout.check(policy_from=base).verdict == "fail"


@pytest.mark.parametrize("edited", ["main-old.jsonl", "cases.jsonl"])
def test_a_change_cannot_edit_a_baseline_file_or_its_cases(edited):
    write_jsonl("cases.jsonl", [{"id": f"q{i:03}"} for i in range(200)])
    policy(**suite("main", 0, 50, 200), cases="cases.jsonl", **NO_WORSE)
    base = commit_all()
    assert heldout.check(policy_from=base).verdict == "fail"
    Path(edited).write_text("".join(Path(edited).read_text().splitlines(keepends=True)[50:]))
    with refused("check_file_edited", edited):
        heldout.check(policy_from=base)


TWO = '[check.suites.a]\ncandidate = "a"\n[check.suites.b]\ncandidate = "b"\n'


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("", "no_check", r"\[check\]"),
        ("[check\n", "bad_check", "line 1"),
        ("check = 3\n", "bad_check", "not a table"),
        ('[check]\ncandidate = "a"\nmargn = 0.1\n', "bad_check", "line 3.*nearest is margin"),
        (TWO + 'orcale = "exact"\n', "bad_check", "line 5.*nearest is oracle"),
        (TWO + "weight = 0\n", "bad_option", "line 5"),
        (TWO + 'gate = "regression"\n', "bad_check", "line 5.*average"),
        (TWO + "margin = 5\n", "bad_check", "line 5.*share"),
        (TWO + "max_cost = 5\n", "bad_check", "line 5.*one suite"),
        (TWO + 'command = "x {out}"\n', "bad_check", "line 5.*both"),
        ('[check]\ngate = "no_worse"\n' + TWO, "margin_missing", "margin = 0.02"),
        ('[check]\ncandidate = "a"\nmargin = 0.1\n', "option_not_for_gate", 'gate = "no_worse"'),
        ("[check]\n", "bad_check", "'main'"),
    ],
)
def test_a_bad_policy_is_refused_at_its_line(text, code, said):
    Path("heldout.toml").write_text(text)
    with refused(code, said):
        heldout.check()


def test_the_policy_that_a_refusal_prints_works(cli):
    Path("heldout.toml").write_text(cli("check").err.partition("heldout: refused")[0])
    write_jsonl("results.jsonl", run_of([1, 0] * 20))
    write_jsonl("cases.jsonl", [{"id": f"q{i:03}"} for i in range(40)])
    assert "heldout check --save" in cli("check").err
    assert cli("check", "--save").code == cli("check").code == 0


def test_a_choice_of_readings_is_given_as_keys(cli):
    old, new = (
        [{"id": i, "zork": k * i % 2, "blip": i % 3 / 2 / k} for i in range(40)] for k in (1, 2)
    )
    policy({"a": files("a", old, new), "b": suite("b", 0, 0, 40)})
    said = cli("check", "--format", "json").json
    assert said["choices"] == [] and 'With metric = "zork"' in said["message"]


def test_a_plan_and_a_check_share_the_file(cli):
    write_jsonl("cases.jsonl", [{"id": f"q{i:03}", "input": f"number {i}"} for i in range(400)])
    policy(**saved("main", 300), gate="regression")
    assert cli("init", "cases.jsonl").code == cli("seal").code == cli("check", "--save").code == 0
    plan = Path("heldout.toml")
    plan.write_text(plan.read_text() + "max_broken = 3\n")
    assert "edited" not in json.dumps(cli("status", "--format", "json").json.get("warnings"))
    assert heldout.check().primary.n == 320
