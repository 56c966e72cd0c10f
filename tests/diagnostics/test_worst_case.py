"""A pass beside a note is still a pass when what the note describes is taken at its worst.

Every note of the catalogue is exercised here, or listed at the end with the reason why it need not
be. One mechanism decides all doubts about rows, whatever their code, so a few stand for the rest.
"""

import json
import random
from pathlib import Path

import pytest

from heldout import compare, save_baseline
from heldout.core import catalogue

CASES = 120
GATES = ({}, {"gate": "no_worse", "margin": 0.05}, {"gate": "regression"})


EXERCISED = set()


def exercises(*keys):
    """Record the notes whose worst case a test takes."""
    EXERCISED.update(keys)
    return lambda test: test


def by_column(column, on, off):
    def row(case, right, spoilt):
        return {"score": int(right), column: on if spoilt else off}

    return row, {"metric": "score"}


def by_form(usual, odd, **options):
    def row(case, right, spoilt):
        text = odd % f"T{case}" if spoilt and not right else usual % f"T{case if right else ''}"
        return {"expected": f"T{case}", "text": text}

    return row, options


# For each code: how a row is written, and the options. The last two spoil only failing rows.
KINDS = {
    "output_cut_off": by_column("finish_reason", "length", "stop"),
    "flag_unused": by_column("grader_crashed", True, False),
    "flag_used": by_column("judge_failed", True, False),
    "answer_in_markup": by_form("%s", "**%s**", oracle="exact"),
    "extract_unmatched": by_form("A: %s", "It is %s", extract="A: (.*)"),
}


@exercises("flag_used.ungraded")
@pytest.mark.parametrize("code", KINDS)
def test_a_pass_holds_with_its_noted_rows_at_their_worst(code):
    row, options = KINDS[code]
    draw, seen = random.Random(code), set()
    for _ in range(40):
        gate, gain, share = draw.choice(GATES), draw.uniform(0, 0.7), draw.uniform(0.01, 0.15)
        before = [draw.random() < 0.5 for _ in range(CASES)]
        after = [right or draw.random() < gain for right in before]
        given, worst = [], []
        for results, at_worst in ((before, True), (after, False)):
            spoilt = [draw.random() < share and ("metric" in options or not r) for r in results]
            cases = list(enumerate(zip(results, spoilt, strict=True)))
            given.append([{"id": n} | row(n, r, s) for n, (r, s) in cases])
            worst.append([{"id": n} | row(n, at_worst if s else r, False) for n, (r, s) in cases])
        report = compare(*given, **options, **gate)
        if report.verdict == "pass":
            assert compare(*worst, **options, **gate).verdict == "pass"
        if code in {note.code for note in (*report.warnings, *report.reasons)}:
            seen.add(report.verdict)
    assert {"pass", "insufficient"} <= seen


def test_a_pass_holds_with_one_of_each_copied_input():
    draw, passes = random.Random(0), 0
    for _ in range(60):
        distinct, gain = draw.randint(110, 119), draw.uniform(0, 0.25)
        before = [draw.random() < 0.5 for _ in range(distinct)]
        after = [right or draw.random() < gain for right in before]
        runs = [
            [{"id": n, "input": f"q{n % distinct}", "score": s[n % distinct]} for n in range(CASES)]
            for s in (before, after)
        ]
        if compare(*runs).verdict == "pass":
            passes += 1
            assert compare(*(run[:distinct] for run in runs)).verdict == "pass"
    assert 0 < passes < 60


def draw_results(draw, gain):
    before = [draw.random() < 0.5 for _ in range(CASES)]
    return before, [right or draw.random() < gain for right in before]


def assert_worst_case_holds(code, draw_runs, **options):
    """`draw_runs` gives two runs, and the same with what the finding describes at its worst."""
    draw, seen = random.Random(code), set()
    for _ in range(25):
        given, worst = draw_runs(draw)
        report = compare(*given, **options)
        if report.verdict == "pass":
            assert compare(*worst, **options).verdict == "pass"
        if code in {note.code for note in (*report.warnings, *report.reasons)}:
            seen.add(report.verdict)
    assert len(seen) > 1


def test_a_pass_holds_without_the_failures_that_a_field_of_any_name_flags():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.3, 0.9))
        flagged = draw.sample([n for n in range(CASES) if not before[n]], 15)

        def run(results, flagged):
            return [{"id": n, "score": int(r), "x": n in flagged} for n, r in enumerate(results)]

        mended = [right or n in flagged for n, right in enumerate(before)]
        return (run(before, flagged), run(after, ())), (run(mended, ()), run(after, ()))

    assert_worst_case_holds("flag_unused", draw_runs, metric="score")


@exercises("positional_ids")
def test_a_pass_on_sorted_rows_holds_with_them_paired_the_other_way_round():
    def draw_runs(draw):
        old, new = (
            [{"score": r} for r in sorted(each)] for each in draw_results(draw, draw.random())
        )
        return (old, new), (old[::-1], new)

    draw, verdicts = random.Random(0), set()
    for _ in range(25):
        given, worst = draw_runs(draw)
        verdicts.add(verdict := compare(*given, id_field="@position").verdict)
        assert verdict != "pass" or compare(*worst, id_field="@position").verdict == "pass"
    assert verdicts == {"pass", "insufficient"}


@exercises("unknown_classes")
def test_a_pass_under_f1_holds_with_the_outputs_that_name_no_class_wrong():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.2, 0.9))
        strays = draw.sample(range(0, CASES, 2), 10)

        def run(results, stray=None):
            said = (n % 2 if right else 1 - n % 2 for n, right in enumerate(results))
            texts = (stray if stray and n in strays else str(s) for n, s in enumerate(said))
            return [{"id": n, "expected": n % 2, "text": text} for n, text in enumerate(texts)]

        return (run(before), run(after, "maybe")), (run(before), run(after, "1"))

    assert_worst_case_holds("unknown_classes", draw_runs, metric="f1")


@exercises("unknown_ids")
def test_a_pass_holds_whatever_the_rows_outside_the_suite_scored():
    def draw_runs(draw):
        results = draw_results(draw, draw.uniform(0, 0.3))

        def run(results, outside):
            return [{"id": n, "score": r} for n, r in enumerate([*results, *[outside] * 20])]

        return list(map(run, results, (False, True))), list(map(run, results, (True, False)))

    assert_worst_case_holds("unknown_ids", draw_runs, cases=[{"id": n} for n in range(CASES)])


def scored(results):
    return [{"id": n, "score": int(right)} for n, right in enumerate(results)]


def at_best(results, cases):
    return scored(right or n in cases for n, right in enumerate(results))


@exercises("flag_used.error")
@pytest.mark.parametrize(
    ("code", "column", "on", "off"),
    [("flag_used", "timed_out", True, False), ("flag_unused", "output", "Request timed out.", "x")],
)
def test_a_pass_holds_if_the_baselines_failed_calls_were_successes(code, column, on, off):
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.3, 0.9))
        failed = draw.sample([n for n in range(CASES) if not before[n]], 15)
        old = [row | {column: on if row["id"] in failed else off} for row in scored(before)]
        new = [row | {column: off} for row in scored(after)]
        return (old, new), (at_best(before, failed), new)

    assert_worst_case_holds(code, draw_runs, metric="score")


@exercises("saved_cases_unrun")
def test_a_pass_against_a_save_holds_if_the_cases_that_were_not_run_failed():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0, 0.6))
        save_baseline(name := f"s{draw.getrandbits(32)}", scored(before))
        return (f"@{name}", scored(after[:-8])), (scored(before), scored(after[:-8] + [0] * 8))

    assert_worst_case_holds("saved_cases_unrun", draw_runs)


def write_summed(name, results, **summary):
    Path(name).write_text(json.dumps(summary | {"results": scored(results)}))
    return name


@exercises("fewer_rows_than_stated")
def test_a_pass_holds_if_the_rows_that_the_baselines_file_lacks_were_successes():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.1, 0.8))
        old = write_summed("old.json", before[:-8], total=CASES)
        return (old, scored(after)), (scored(before[:-8] + [1] * 8), scored(after))

    assert_worst_case_holds("fewer_rows_than_stated", draw_runs)


@exercises("headline_differs")
def test_a_pass_holds_if_the_baseline_was_as_good_as_its_file_states():
    def draw_runs(draw):
        before, after = draw_results(draw, draw.uniform(0.1, 0.7))
        old = write_summed("old.json", before, score=(sum(before) + 10) / CASES)
        failures = sorted((n for n in range(CASES) if not before[n]), key=lambda n: not after[n])
        return (old, scored(after)), (at_best(before, failures[:10]), scored(after))

    assert_worst_case_holds("headline_differs", draw_runs)


@exercises("retry_ignored")
def test_a_pass_holds_whatever_the_candidates_second_tries_scored():
    def draw_runs(draw):
        before, after = map(scored, draw_results(draw, draw.uniform(0, 0.3)))
        return (before, after + scored([1] * 30)), (before, after + scored([0] * 30))

    assert_worst_case_holds("retry_ignored", draw_runs, trials="last")


@exercises("rounding")
def test_a_pass_holds_if_rounding_favoured_the_candidate_throughout():
    def draw_runs(draw):
        exact, wins = [draw.randrange(100, 500) / 1000 for _ in range(CASES)], draw.randrange(40)
        new = [{"id": n, "score": x + 0.4 * (n < wins)} for n, x in enumerate(exact)]
        stored, worst = (
            [{"id": n, "score": x + lean} for n, x in enumerate(exact)] for lean in (-1e-6, 1e-6)
        )
        return (stored, new), (worst, new)

    assert_worst_case_holds("rounding", draw_runs)


NO_WORST_CASE = {
    "The rows are holes, which are taken at their worst with or without the note.": (
        "field_missing labels_unmatched headline_differs.holes"
    ),
    "Cost, tokens and seconds have no worst value. From a tenth of the cases on, it is a doubt.": (
        "left_out"
    ),
    "The user asked for it by an option.": (
        "grader_differs scale_differs task_differs usual_assumptions retried"
    ),
    "It says how the measure or the test is defined, and nothing is unknown.": (
        "assumed_range balanced classes_alike classes_alike.joined respelled_classes own_column"
        " repeated_ids"
    ),
    "It says which column or rows were read. Another reading would ask another question.": (
        "reading_forced column_unused outcome_unused rows_left_out rows_left_out.events"
        " rows_left_out.header run_note.left_out cases_in_vault"
    ),
    "It says which cases the verdict is about. Edits that could matter are `rests_on_edits`.": (
        "suite_edited held_out_cases held_out_results unsealed_cases saves_before_seal"
    ),
    "It is what remains of a doubt of the same code when the evidence for that is missing.": (
        "one_order label_unused judged_differs nothing_passed"
    ),
    "Rewritten prompts are the change that is being judged.": "inputs_differ inputs_differ.save",
    "It describes the result, or repeats a harness's remark, and puts no score in doubt.": (
        "concentrated_gain run_note run_note.log needs_function"
    ),
    "It describes a save or the project, and no row of the runs.": (
        "save_behind saves_graded_otherwise edits_unseen plan_unsealed seal_overlap seal_unrelated"
    ),
}
OF_OTHER_COMMANDS = {
    "baseline save": "holes",
    "rank": "assumed_range.ranking best_of_many left_out.ranking",
    "verify": "older_evaluator",
    "leaks": (
        "leak_scan.blank leak_scan.crowded leak_scan.short leak_scan.skipped leak_scan.templated"
        " leak_scan.without_field leaks_not_recorded leaks_numbered leaks_recorded"
    ),
    "replay": (
        "empty_baseline future_draw input_shared_with_training loosened_policy salt_at_unused"
        " shared_experience"
    ),
    "run": (
        "baseline_completed baseline_not_rerun first_error not_asked reusing_batches"
        " slices_unfinished started_again stopped"
    ),
    "a sealed cycle": (
        "baseline_holes changed clear_original clusters_ungrouped clusters_unsealed"
        " earlier_looks_unverifiable edits_unread exposed fields_left_out groups_unclustered.seal"
        " held_out_altered ids_are_inputs leaked low_lift_ratio.not_binding low_power no_targets"
        " optimize_altered optimize_holes other_baseline out_of_reach positional_ids.cycle redrawn"
        " renewal_due results_exist seen_in_save small_slices too_few_cases.start unlikely_to_pass"
        " unsealed_field"
    ),
}


def test_every_note_is_exercised_or_has_a_reason_why_not():
    listed = " ".join((*NO_WORST_CASE.values(), *OF_OTHER_COMMANDS.values())).split()
    notes = [entry.key for entry in catalogue.entries() if entry.kind == "note"]
    assert sorted(notes) == sorted([*EXERCISED, *listed])
