"""Saves, and `@NAME` wherever a run is taken."""

import errno
import json
import os
import shutil
import subprocess
from pathlib import Path

import cycles
import pytest
from scipy.stats import binomtest

import heldout
from heldout.api import verification
from heldout.baselines import store
from heldout.storage import repository
from support import FIXTURES, LOGS, codes, read_json, refused, run_of, write_jsonl

FOLDER = Path(".heldout-baselines")
REFERENCE = read_json(FIXTURES / "sequential-reference.json")["cases"]


def suite(n=100, **edited):
    rows = [{"id": f"q{k:03d}", "input": f"ask {k}", "expected": f"a{k}"} for k in range(n)]
    return [row | edited.get(row["id"], {}) for row in rows]


def with_cases(rows):
    return ["--cases", write_jsonl("cases.jsonl", rows)]


def failing(*cases, n=100):
    return run_of([int(k not in cases) for k in range(n)])


def regression(candidate, **options):
    return heldout.compare("@main", candidate, gate="regression", **options)


def history(cli, *flags):
    return cli("baseline", "history", "main", "--format", "json", *flags).json


@pytest.mark.parametrize(
    ("baseline", "candidate", "options"),
    [
        ("inspect/baseline.eval", "inspect/candidate.eval", {"metric": "match"}),
        ("promptfoo/baseline.json", "promptfoo/candidate.json", {}),
        ("promptfoo/baseline.repeat3.json", "promptfoo/candidate.repeat3.json", {"trials": "all"}),
        ("pytest/baseline.xml", "pytest/candidate.xml", {}),
    ],
)
def test_a_save_compares_as_its_log_does(save, cli, baseline, candidate, options):
    save(LOGS / baseline, flags=[f"--{name}={value}" for name, value in options.items()])
    ours, theirs = (
        heldout.compare(old, LOGS / candidate, **options) for old in ("@main", LOGS / baseline)
    )
    assert (ours.primary, ours.outcomes) == (theirs.primary, theirs.outcomes)
    assert history(cli)["saves"][0]["score"] == pytest.approx(theirs.primary.baseline)


def test_a_save_is_small_and_holds_no_text(save):
    rows = [
        case | {"score": k % 2, "output": f"said {k}", "cost": 0.0123, "error": None}
        for k, case in enumerate(suite(500))
    ]
    rows[3] |= {"score": None, "error": "said too much"}
    content = Path(save(rows, flags=with_cases(suite(500)))["path"]).read_text()
    assert len(content) < 30_000
    assert not [word for word in ("said", "ask ", '"a7"') if word in content]
    report = regression(rows, guard="cost:10%")
    assert (report.outcomes.baseline.error, report.guards[0].baseline) == (1, pytest.approx(0.0123))
    assert "said 7" in Path(save(rows, flags=["--include-text"])["path"]).read_text()


def test_outputs_are_graded_when_they_are_saved(save):
    old, new = ([{"id": c["id"], "output": c["expected"]} for c in suite()] for _ in "ab")
    old[0]["output"] = new[1]["output"] = new[2]["output"] = "wrong"
    save(old, flags=[*with_cases(suite()), "--oracle", "exact"])
    graded = {"cases": "cases.jsonl", "oracle": "exact"}
    assert regression(new, **graded).primary == regression_of(old, new, **graded).primary
    assert regression(new, **graded).broken == ("q001", "q002")
    assert regression("@main", **graded).primary.baseline == 0.99
    with refused("different_grader"):
        regression(new, cases="cases.jsonl", oracle="exact", extract="(.*)")
    with refused("save_lacks_metric", "--include-text"):
        regression(new, cases="cases.jsonl", metric="chrf")


def regression_of(old, new, **options):
    return heldout.compare(old, new, gate="regression", **options)


def test_a_save_keeps_its_grader(save):
    save(run_of([1] * 30, judge_model=["small"] * 30))
    other = run_of([1] * 30, judge_model=["large"] * 30)
    with refused("different_grader", "'small' in the baseline, 'large' in the candidate"):
        regression(other)
    save(other)
    with refused("anchor_incomparable", r"the anchor cannot be compared.*--anchor"):
        regression(other)
    save(other, flags=["--anchor"])
    assert regression(other).verdict == "pass"


def test_a_saved_direction_is_not_forgotten(save, cli):
    for flags in (["--lower-is-better"], []):
        save(run_of([0.2] * 30), flags=flags)
        assert history(cli)["lower_is_better"]
    with refused("saved_direction", "saved with --lower-is-better"):
        regression(run_of([0.9] * 30))
    for ask in (heldout.compare, lambda *runs: heldout.rank(runs)):
        with refused("saved_direction", "saved with --lower-is-better"):
            ask(run_of([0.9] * 30), "@main")


@pytest.mark.parametrize("against", ["@main", "old.jsonl"])
def test_suite_edits_are_listed_and_left_out(save, against):
    old = [case | {"score": 1} for case in suite()]
    save(write_jsonl("old.jsonl", old), flags=with_cases(suite()))
    now = suite(102, q005={"input": "other"}, q006={"expected": "other"})[1:]
    lost = ("q005", "q006", "q100", "q101")
    new = [case | {"score": int(case["id"] not in lost)} for case in now]
    report = regression_of(against, new, cases=now, max_broken=3, shared_cases=against != "@main")
    strict = regression_of(against, new, cases=now, max_broken=2, shared_cases=against != "@main")
    assert strict.verdict == ("insufficient" if against == "@main" else "pass")
    assert (report.verdict, report.primary.n) == ("pass", 97)
    edits = {"added": ["q100", "q101"], "edited": ["q005", "q006"], "removed": ["q000"]}
    assert report.to_dict()["suite_edits"] == edits
    assert codes(report.warnings)[0] == "suite_edited"


@pytest.mark.parametrize("cases", [None, suite()])
def test_a_case_that_the_candidate_leaves_out_is_a_hole(save, cases):
    save(failing(), flags=with_cases(suite()))
    report = regression(failing()[10:], cases=cases)
    assert (report.verdict, report.outcomes.candidate.absent) == ("fail", 10)


def test_a_case_that_the_baseline_owed_is_a_hole_and_not_new(save):
    assert save(failing()[10:], flags=with_cases(suite()))["warnings"][0]["code"] == "holes"
    report = regression(failing(*range(10)), cases=suite())
    assert (report.verdict, report.suite_edits.added) == ("insufficient", ())


def test_a_change_cannot_hide_losses_by_rewriting_their_prompts(save):
    save([case | {"score": 1} for case in suite()])
    lost = {f"q{k:03d}": {"input": f"Think. ask {k}", "score": 0} for k in range(10)}
    new = [{"score": 1} | case for case in suite(**lost)]
    assert codes(regression(new).reasons) == ["rests_on_edits"]
    assert regression(new, cases=suite()).verdict == "fail"
    assert codes(regression(new, cases=suite(**lost)).reasons) == ["rests_on_edits"]
    solved = [row | {"score": 1} for row in new]
    assert regression(solved, cases=suite(**lost), max_broken=0).verdict == "pass"
    everywhere = [row | {"input": "Now " + row["input"]} for row in new]
    assert (regression(everywhere).verdict, regression(everywhere).primary.n) == ("fail", 100)


@pytest.mark.parametrize("field", ["question", "query"])
def test_nor_by_rewriting_their_questions(save, field):
    def asked(*lost):
        return run_of([int(k not in lost) for k in range(100)], **{field: texts(lost)})

    def texts(edited):
        return [f"ask {k}" + "?" * (k in edited) for k in range(100)]

    save(asked())
    assert codes(regression(asked(*range(10))).reasons) == ["rests_on_edits"]
    assert (regression(asked(1)).verdict, regression(asked(1)).primary.n) == ("pass", 99)
    now = [{"id": row["id"], field: row[field]} for row in asked(*range(10))]
    assert regression(asked(*range(10)), cases=now, accept="rests_on_edits").verdict == "pass"


def test_a_case_that_the_candidate_leaves_out_cannot_leave_its_slice(save):
    new = run_of([1] * 400, lang=["de"] * 100 + ["en"] * 300)
    save(new)
    asked = {"gate": "no_worse", "margin": 0.08, "require_slice": "lang=de"}
    assert heldout.compare("@main", new, **asked).verdict == "pass"
    assert codes(heldout.compare("@main", new[4:], **asked).reasons) == ["rests_on_holes"]
    cases = [{"id": row["id"], "lang": row["lang"]} for row in new]
    assert heldout.compare("@main", new[4:], cases=cases, **asked).verdict == "insufficient"


def test_a_candidate_cannot_change_an_answer_that_the_suite_keeps(save):
    save([case | {"score": 1} for case in suite()])
    new = [{"score": 1} | case for case in suite(q001={"expected": "mine", "score": 0})]
    with refused("runs_on_other_versions", "disagree on case 'q001'"):
        regression(new, cases=suite())


def test_too_few_remain(save):
    save(failing(), flags=with_cases(suite()))
    assert regression(failing(), cases=suite(50)).verdict == "pass"
    assert codes(regression(failing(), cases=suite(49)).reasons) == ["too_few_remain"]
    with refused("save_shares_no_case"):
        regression([{"id": "other", "score": 1}])


def test_a_new_case_must_pass_too(save):
    save(failing())
    now = suite(101, q100={"must_pass": True})
    assert regression(failing(n=101), cases=now).verdict == "pass"
    assert codes(regression(failing(100, n=101), cases=now).reasons) == ["must_pass_failed"]


def test_flaky_or_broken(save, cli):
    kept = save(failing(1, 9), failing(2, 9), failing(1, 9))
    assert kept["noise"]["differ"] == pytest.approx(2 * (2 / 3) / 100)
    report = regression(failing(1, 2, 3, 9), max_broken=1)
    assert (report.verdict, report.flaky, report.broken) == ("pass", ("q001", "q002"), ("q003",))
    assert codes(regression(failing(3, 4), max_broken=1).reasons) == ["too_many_broken"]
    found = history(cli)
    assert [case["id"] for case in found["flaky"]] == ["q001", "q002"]
    assert found["never_passed"] == ["q009"]
    assert "1 case has failed in every save: 'q009'.\n" in cli("baseline", "history", "main").out
    save(failing(9))
    assert "often wrong" in cli("baseline", "history", "main").out


def test_an_outage_of_the_baseline_excuses_no_loss(save):
    save(failing(), [{"id": "q000", "error": "rate limit"}, *failing()[1:]])
    assert regression(failing(0), max_broken=0).broken == ("q000",)
    assert regression(failing(0), max_broken=0, trust_holes=True).flaky == ("q000",)


def test_another_way_to_combine_trials_is_no_drift(save, cli):
    for way in ("any", "all"):
        save(failing(*range(20)), failing(), flags=["--trials", way])
    assert [point["drift"] for point in history(cli)["saves"]] == [None, None]


def test_against_a_save_a_query_shows_the_candidate_s_ranking(save):
    cases = [{"id": "q", "expected": {"a": 2}}]
    save([{"id": "q", "items": ["a", "b"]}], flags=[*with_cases(cases), "--metric", "ndcg@2"])
    new = [{"id": "q", "items": ["b", "a"]}]
    detail = regression(new, cases=cases, metric="ndcg@2", include_text=True).changes[0].detail
    assert (detail.documents, detail.candidate[0].output) == (
        None,
        "1. b (unjudged)\n2. a (grade 2)",
    )


def test_trials_are_combined_as_those_of_the_save(save):
    def trials(*runs):
        return [row | {"trial": n} for n, run in enumerate(runs) for row in run]

    save(trials(failing(1), failing()), flags=["--trials", "all"])
    report = regression(trials(failing(2), failing(3)))
    assert (report.trials, report.primary.baseline, report.primary.candidate) == ("all", 0.99, 0.98)


def test_a_resumed_candidate_against_repeats(save):
    save(failing(1), failing())
    resumed = [{"id": "q000", "error": "timeout"}, *failing()]
    report = regression(resumed, trials="last")
    assert (report.primary.baseline, report.primary.candidate) == (0.995, 1)


def test_a_history_outlives_its_cases_and_metrics(save, cli):
    save(failing(), flags=with_cases(suite()))
    other = [case | {"expected": "other"} for case in suite()]
    assert regression(failing(), cases=other).verdict == "insufficient"
    save(run_of([1] * 100, cost=[2] * 100), flags=with_cases(other))
    assert regression(failing(), cases=other).verdict == "pass"
    assert history(cli)["saves"][1]["drift"]["n"] == 0
    assert [point["score"] for point in history(cli, "--metric", "cost")["saves"]] == [None, 2]
    assert cli("baseline", "history", "main", "--metric", "cost", "--format", "html").code == 0


def test_no_pass_rests_on_the_holes_of_the_anchor(save):
    save(failing()[20:], flags=with_cases(suite()))
    save(failing(*range(20)), flags=with_cases(suite()))
    assert codes(regression(failing(*range(20)), cases=suite()).reasons) == ["drift_inconclusive"]


def test_jitter_does_not_excuse_a_collapse(save):
    save(run_of([0.9] * 30), run_of([0.8] * 30))
    report = regression(run_of([0.8, 0.1] + [0.9] * 28))
    assert (report.flaky, report.broken) == (("q000",), ("q001",))


def test_repeats_come_from_one_system(cli):
    for model in "ab":
        write_jsonl(f"{model}.jsonl", run_of([1] * 5, model=[model] * 5))
    assert "one system" in cli("baseline", "save", "main", "a.jsonl", "b.jsonl").err
    assert "twice" in cli("baseline", "save", "main", "a.jsonl", "./a.jsonl").err
    assert not FOLDER.exists()


@pytest.mark.parametrize("case", [c for c in REFERENCE if c["kind"] == "drift"])
def test_drift_as_in_the_reference(save, cli, case):
    save(failing(*range(50)))
    expected = case["expected"]
    for step, (wins, losses) in enumerate(case["input"]["wins_losses_against_anchor"]):
        run = failing(*range(wins, 50 + losses))
        report = regression(run)
        assert ("drift" in codes(report.reasons)) == expected["drift"][step]
        assert step == 0 or report.drift.alpha == pytest.approx(expected["levels"][step])
        save(run)
    drifted = [point["drift"]["verdict"] == "fail" for point in history(cli)["saves"][1:]]
    assert drifted == expected["drift"]


def test_small_losses_cannot_add_up(save, cli):
    def step(lost):
        return failing(*range(lost), n=500)

    def verdict(lost):
        return heldout.compare("@main", step(lost), gate="no_worse", margin=0.03).verdict

    saves = [save(step(lost))["save"] for lost in (0, 0, 0, 3, 6)]
    assert (verdict(7), verdict(9), verdict(30)) == ("pass", "insufficient", "fail")
    assert history(cli)["drop_began"] is None
    for lost in (9, 12, 15):
        save(step(lost))
    assert history(cli)["drop_began"] == saves[3]
    assert f"drop began at about save {saves[3]}" in cli("baseline", "history", "main").out
    save(step(15), flags=["--anchor"])
    assert (verdict(18), history(cli)["drop_began"]) == ("pass", None)


@pytest.mark.parametrize(
    "asked", [{"gate": "regression"}, {"gate": "no_worse", "margin": 0.1}, {"gate": "better"}]
)
def test_a_guard_s_losses_cannot_add_up(save, asked):
    def step(n):
        costs = [(1 + k / 400) * (1.06 + k % 3 / 1000) ** n for k in range(400)]
        return run_of([int(k >= 60 - 20 * n) for k in range(400)], cost=costs)

    def reasons(n):
        return codes(heldout.compare("@main", step(n), guard="cost:10%", **asked).reasons)

    save(step(0))
    save(step(1))
    assert reasons(2) == ["drift"]
    save(step(1), flags=["--anchor"])
    assert "drift" not in reasons(2)


def test_no_guard_rests_on_the_holes_of_the_anchor(save):
    def run(safe):
        return run_of([1] * 100, safe=[safe] * 20 + [1] * 80)

    save(run(None))
    save(run(0))
    assert codes(regression(run(0), guard="safe:0.1").reasons) == ["drift_inconclusive"]


def test_a_slice_s_losses_cannot_add_up(save):
    def step(lost, n=1100):
        langs = ["de"] * 200 + ["en"] * 800 + ["fr"] * 100
        return run_of([int(k >= lost) for k in range(n)], lang=langs)

    def report(lost):
        required = ["lang=de", "lang=fr"]
        return heldout.compare(
            "@main", step(lost), gate="no_worse", margin=0.06, require_slice=required
        )

    save(step(0, n=1000))
    save(step(2))
    assert report(4).verdict == "pass"
    save(step(22))
    assert codes(report(24).reasons) == ["drift"]


def test_history_has_the_figures_of_a_comparison(save, cli):
    old, new = failing(1, 2, 3)[:-1], failing(3, 4, 5, 6, n=101)
    save(old, failing(2, 3), flags=with_cases(suite()))
    now = suite(101, q004={"expected": "other"})
    made = regression(new, cases=now).primary
    save(new, flags=with_cases(now))
    first, second = history(cli)["saves"]
    assert (first["holes"], first["score"]) == (1, pytest.approx(0.97))
    for name in ("n", "delta", "lower", "upper"):
        assert second["drift"][name] == pytest.approx(getattr(made, name))
    exact = binomtest(97, 101).proportion_ci(0.9)
    assert (second["lower"], second["upper"]) == pytest.approx(exact)


def test_a_cost_drifts_upwards(save, cli):
    for more in (0, 1):
        save(run_of([1] * 30, latency=[more + 2 + k * more / 100 for k in range(30)]))
    assert history(cli, "--metric", "latency")["saves"][1]["drift"]["verdict"] == "fail"
    assert "lower is better" in cli("baseline", "history", "main", "--metric", "latency").out


def test_the_page_keeps_ids_as_text(save, cli):
    save([{"id": "<script>x</script>", "score": 0}, *failing()])
    assert cli("baseline", "history", "main", "--out", "page.html").code == 0
    page = Path("page.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;x" in page
    assert page.count("<circle") == 1


def test_a_report_verifies_after_later_saves(save, cli):
    save(failing(1))
    save(failing(2))
    write_jsonl("new.jsonl", failing(3))
    cli("compare", "@main", "new.jsonl", "--gate", "regression", "--out", "report.json")
    save(failing(4), flags=["--anchor"])
    assert cli("verify", "report.json", "@main", "new.jsonl").code == 0
    assert cli("verify", "report.json", "@main", "saved0.jsonl").code == 1


def test_every_command_takes_a_name(save, cli):
    first = save(failing(1))["save"]
    save(failing(1, 2))
    save("@main", name="release")
    write_jsonl("new.jsonl", failing(n=102))
    ranking = heldout.rank(["@release", f"@main:{first}", "new.jsonl"])
    assert ([run.mean for run in ranking.runs], ranking.n) == ([1, 0.99, 0.98], 100)
    assert "98.0%" in cli("show", "@main").out
    assert cli("power", "@main", "new.jsonl", "--gain", "0.05").code == 0
    listed = cli("baseline", "list", "--format", "json").json["baselines"]
    assert [(each["name"], each["saves"]) for each in listed] == [("main", 2), ("release", 1)]


def test_a_run_against_a_save(save):
    save(failing(), flags=with_cases(suite()))
    save(failing(*range(20)), flags=with_cases(suite()))
    now, asked = suite(102, q050={"input": "other"}, q101={"must_pass": True}), []

    def system(case):
        asked.append(case.id)
        return case.id >= "q020"

    with_cases(now)
    report = heldout.run("@main", system, cases="cases.jsonl", gate="regression", work="work")
    assert (report.reasons[0].code, report.primary.n) == ("drift", 99)
    assert {case["id"] for case in now} - set(asked) == {"q050", "q100"}
    report.save("report.json")
    save(failing(7), flags=["--anchor"])
    assert verification.verify("report.json", work="work").verified


def test_a_real_file_comes_first(save):
    save(failing())
    write_jsonl("@main", failing(1))
    assert regression(failing()).primary.baseline == 0.99


@pytest.mark.parametrize("name", ["..", "../out", "a/b", "a\\b", "/tmp", ".git", "a b", ""])
def test_a_name_stays_in_the_folder(cli, name):
    write_jsonl("run.jsonl", failing())
    assert "cannot name a baseline" in cli("baseline", "save", name, "run.jsonl").err
    assert "cannot name a baseline" in cli("compare", f"@{name}", "run.jsonl").err
    assert os.listdir() == ["run.jsonl"]


def test_what_is_missing_or_damaged_is_refused_by_name(save):
    first, path = (Path(save(failing(k))["path"]) for k in (1, 2))
    with refused("no_such_baseline", r"no baseline 'mian'.*'main'"):
        heldout.compare("@mian", failing())
    whole = path.read_text()
    for text in ("", whole[:-40], whole.replace("1,1,0", "1,0,0"), "[]"):
        path.write_text(text)
        with refused("save_damaged", f"{path.name}: this save is damaged"):
            regression(failing())
    path.write_text(whole.replace("/v1", "/v2"))
    with refused("newer_format"):
        regression(failing())
    path.write_text(json.dumps(json.loads(whole), indent=2), newline="\r\n")
    assert regression(failing()).verdict == "pass"
    with refused("no_such_save"):
        heldout.compare("@main:", failing())
    undated = path.rename(path.with_name("99999999" + path.name[8:]))
    with refused("save_damaged"):
        regression(failing())
    undated.rename(path)
    first.unlink()
    with refused("anchor_missing"):
        regression(failing())


def test_a_full_disk_loses_nothing(save, cli, monkeypatch):
    path = Path(save(failing(1))["path"])

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in cli("baseline", "save", "main", "saved0.jsonl").err
    assert list(path.parent.iterdir()) == [path]


def git(*words):
    who = ["-c", "user.name=a", "-c", "user.email=a@invalid"]
    return subprocess.check_output(["git", *who, *words], text=True).strip()


def test_saves_and_files_are_read_from_a_ref(save):
    with refused("ref_unreadable"), store.reading_from("main"):
        pass
    git("init", "-qb", "main")
    save(failing(1))
    save(failing(1, 2))
    Path("a *.toml").write_text("old")
    git("add", ".")
    git("commit", "-qm", "save")
    Path("a *.toml").unlink()
    shutil.rmtree(FOLDER)
    for name in ("main", "new"):
        save(failing(*range(50)), name=name)
    with store.reading_from("main"):
        report = regression(failing(*range(50)))
        assert (report.verdict, report.primary.baseline, report.drift.anchor) == (
            "fail",
            0.98,
            0.99,
        )
        with refused("no_such_baseline"):
            heldout.compare("@new", failing())
    assert regression(failing(*range(50))).verdict == "pass"
    found = [repository.read_at("main", Path(name)) for name in ("a *.toml", "*", "no/x", FOLDER)]
    assert found == [b"old", None, None, None]
    for ref in ("mian", "--all", ""):
        with refused("ref_unreadable"):
            repository.read_at(ref, Path("a *.toml"))
    write_jsonl("@main", failing(*range(50)))
    with refused("save_shadowed"), store.reading_from("main"):
        pass


def test_two_branches_merge(save, cli, monkeypatch):
    def commit(run, *flags):
        kept = save(run, flags=flags)
        git("add", str(FOLDER))
        git("commit", "-qm", "save")
        return kept["save"]

    git("init", "-qb", "main")
    commit(failing())
    start = git("rev-parse", "HEAD")
    moved = commit(failing(1), "--anchor")
    git("checkout", "-qb", "other", start)
    latest = commit(failing(2))
    git("merge", "-q", "--no-edit", "main")
    Path("deep").mkdir()
    monkeypatch.chdir("deep")
    used = regression(failing()).saves["baseline"]
    assert (used.save, used.anchor, used.step, used.commit) == (latest, moved, 2, start)


def test_no_held_out_result_is_stored_or_shown(save, cli):
    every = [{"id": case, "score": 0} for case in cycles.ids()]
    save(every, name="early")
    cycles.sealed(cli)
    hidden = list(cycles.held_out(cli))
    content = Path(save(every)["path"]).read_text()
    shown = cli("baseline", "history", "early", "--format", "json").out
    report = heldout.compare("@early", every, gate="regression")
    assert report.primary.n == len(every) - len(hidden) < len(every)
    assert not [case for case in hidden if f'"{case}"' in content + shown + report.to_json()]


def test_the_first_format_opens(cli):
    shutil.copytree(FIXTURES / "formats" / "baseline-v1", FOLDER / "main")
    now = suite(24, q005={"expected": "other"})
    report = regression(failing(1, 3, n=24), cases=now)
    assert (report.flaky, report.broken) == (("q001",), ("q003",))
    assert (report.suite_edits.edited, report.outcomes.baseline.error) == (("q005",), 1)
    assert history(cli)["saves"][0]["score"] == pytest.approx(46 / 48)


def test_labels_with_no_score_beside_them_can_be_saved_for_f1(save):
    rows = [{"id": n, "expected": "ab"[n % 2], "text": "ab"[n % 4 == 1]} for n in range(100)]
    save(rows, rows, flags=["--metric", "macro_f1", "--include-text"])
    report = regression(rows, metric="macro_f1")
    assert (report.verdict, report.primary.baseline) == ("pass", pytest.approx((0.8 + 2 / 3) / 2))


def marked(column, value, other, n=100):
    return run_of([int(k >= 40) for k in range(n)], **{column: [value] * 40 + [other] * (n - 40)})


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize(
    ("old", "code"),
    [
        (marked("finish_reason", "length", "stop"), "output_cut_off"),
        (marked("judge_status", "timeout", "ok"), "flag_unused"),
    ],
)
def test_saving_washes_no_doubt_away(save, old, code, repeats):
    assert codes(heldout.compare(old, failing()).reasons) == [code]
    kept = save(*[old] * repeats, flags=["--accept", code])
    assert code in [warning["code"] for warning in kept["warnings"]]
    save("@main", name="copy")
    for name in ("@main", "@copy"):
        assert codes(heldout.compare(name, failing()).reasons) == [code]
        assert heldout.compare(name, failing(), accept=code).verdict == "pass"
    assert regression(failing()).verdict == "pass"


def test_a_save_remembers_the_outputs_that_extract_missed(save):
    old = [
        {"id": c["id"], "output": "#" * (k >= 40) + c["expected"]} for k, c in enumerate(suite())
    ]
    new = [{"id": case["id"], "output": "#" + case["expected"]} for case in suite()]
    save(old, flags=[*with_cases(suite()), "--oracle", "exact", "--extract", "#(.*)"])
    asked = {"cases": suite(), "oracle": "exact", "extract": "#(.*)"}
    assert codes(heldout.compare("@main", new, **asked).reasons) == ["extract_unmatched"]
    assert heldout.compare("@main", new, accept="extract_unmatched", **asked).verdict == "pass"


def test_a_save_keeps_a_setting_that_may_be_the_grader_s(save):
    save(run_of([0] * 30, threshold=[0.9] * 30))
    report = heldout.compare("@main", run_of([1] * 30, threshold=[0.1] * 30))
    assert codes(report.reasons) == ["ruler_unclear"]


def test_a_history_follows_the_weighted_mean(save, cli):
    save(run_of([1] * 10 + [0] * 30, size=[9] * 10 + [1] * 30), flags=["--weight", "size"])
    assert history(cli)["saves"][0]["score"] == pytest.approx(90 / 120)


def test_a_difference_between_repeats_is_no_doubt(save):
    inputs = [f"ask {min(k, 97)}" for k in range(100)]
    repeats = (run_of([score] * 100, input=inputs) for score in (0, 1))
    assert save(*repeats)["warnings"] == []
