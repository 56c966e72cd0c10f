"""What becomes of the tests that the pytest plug-in gathered: a verdict a suite, or a save."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from heldout.api.check import PolicyCheck, describe_saves
from heldout.baselines import store
from heldout.checking.config import Config, SuitePolicy, options_as_keys
from heldout.core.findings import Refusal
from heldout.report.escape import inert
from heldout.storage import repository

# Each test's row by its id. A test that was collected but not run has none.
Tests = Mapping[str, Mapping[str, Any] | None]


def conclude(
    suites: Mapping[str, Tests], root: Path, start: Path, *, ref: str | None, save: bool
) -> tuple[bool, dict[str, str]]:
    """Return whether every suite passed or was saved, and what to print under each title.

    `root` is pytest's root folder, and `start` the one that it was started in.
    """
    try:
        with options_as_keys():
            config = Config.find(start if root in start.parents else root, ref)
            config = config or Config(root, "", "", {}, {})
            policies = list(_policies(config, suites))
            if save and (
                unrun := sum(not row for each in suites.values() for row in each.values())
            ):
                raise Refusal.of("tests_not_run", tests=unrun)
        check = PolicyCheck(config, policies, ref, "pytest --heldout-save", is_averaged=False)
        if save:
            return True, {"heldout": "\n".join(describe_saves(check.save()))}
        _require_collected(check)
    except Refusal as refusal:
        return False, {"heldout": _refused(refusal)}
    judged = {each.name: _judge(replace(check, suites=[each])) for each in policies}
    summary = {f"heldout: {inert(name)}": text for name, (_, text) in judged.items()}
    return all(passed for passed, _ in judged.values()), summary


def _policies(config: Config, suites: Mapping[str, Tests]) -> Iterator[SuitePolicy]:
    """Yield each suite's policy. One that [check] leaves to pytest must have tests."""
    owed = [name for name in config.tables if not config.names_results(name)]
    for name in dict.fromkeys([*suites, *owed]) or ["main"]:
        if name not in suites:
            raise Refusal.of("no_marked_tests", name=name)
        applies = name in config.tables or (
            not config.tables and (name == "main" or not config.names_results(name))
        )
        own = config if applies else replace(config, defaults={})
        has_margin = "margin" in own.table(name)
        suite = own.suite(name, gate="no_worse" if has_margin else "regression")
        rows = [{"score": None, **(row or {}), "id": case} for case, row in suites[name].items()]
        yield replace(suite, candidate=rows, command=None)


def _require_collected(check: PolicyCheck) -> None:
    """Refuse to pass over a save of this project's tests. A copy of a judged save is none."""
    saved, folder = check.saved_ids(), check.config.folder.resolve()
    judged = {suite.baseline.partition(":")[0] for suite in check.suites}
    covered = {case for name in judged for case in saved.get(name, ())}
    root = repository.root_of(folder) or folder
    for name, ids in saved.items():
        tests = (root / case.partition("::")[0] for case in ids if ".py::" in case)
        is_ours = any(folder in test.parents for test in tests)
        is_of_check = name[1:] in (check.config.tables or ["main"])
        is_of_check = is_of_check and check.config.names_results(name[1:])
        if is_ours and covered.isdisjoint(ids) and not is_of_check:
            raise Refusal.of("no_marked_tests.saved", name=name[1:], folder=store.FOLDER)


def _judge(check: PolicyCheck) -> tuple[bool, str]:
    try:
        report = check.judge()
    except Refusal as refusal:
        return False, _refused(refusal)
    return report.passed, str(report)


def _refused(refusal: Refusal) -> str:
    return inert(f"Refused. {refusal} [{refusal.code}]")
