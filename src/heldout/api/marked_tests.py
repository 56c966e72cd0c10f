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

# Each suite's rows, by the ids of its tests. A test that was collected but not run has none.
Suites = Mapping[str, Mapping[str, Mapping[str, Any] | None]]


def conclude(
    suites: Suites, top: Path, root: Path, start: Path, *, ref: str | None, save: bool
) -> tuple[bool, dict[str, str]]:
    """Return whether every suite passed or was saved, and what to print under each title.

    The ids are paths from `top`. pytest has the folder `root`, and was started in `start`.
    """
    try:
        with options_as_keys():
            config = _find_config(suites, top, start if root in start.parents else root, ref)
            config = config or Config(root, "", "", {}, {})
            policies = list(_policies(config, suites))
            unrun = sum(not row for rows in suites.values() for row in rows.values())
            if save and unrun:
                raise Refusal.of("tests_not_run", tests=unrun)
        check = PolicyCheck(config, policies, ref, under_pytest=True)
        if save:
            return True, {"heldout": "\n".join(describe_saves(check.save()))}
        _require_collected(check, top, start)
    except Refusal as refusal:
        return False, {"heldout": _describe(refusal)}
    passed, summary = True, {}
    for suite in policies:
        try:
            report = replace(check, suites=[suite]).judge()
            passed, text = passed and report.passed, str(report)
        except Refusal as refusal:
            passed, text = False, _describe(refusal)
        summary[f"heldout: {inert(suite.name)}"] = text
    return passed, summary


def _find_config(suites: Suites, top: Path, start: Path, ref: str | None) -> Config | None:
    """Return the policy above the tests, wherever pytest started, or else that above `start`."""
    folders = {(top / case.partition("::")[0]).parent for rows in suites.values() for case in rows}
    found = {c.folder: c for c in (Config.find(folder, ref) for folder in folders) if c}
    if len(found) > 1:
        raise Refusal.of("several_policies", folders=sorted(map(str, found)))
    return next(iter(found.values()), None) or Config.find(start, ref)


def _policies(config: Config, suites: Suites) -> Iterator[SuitePolicy]:
    """Yield each suite's policy. One that [check] leaves to pytest must have tests."""
    owed = [name for name in config.tables if not config.names_results(name)]
    for name in dict.fromkeys([*suites, *owed]) or ["main"]:
        if name not in suites:
            raise Refusal.of("no_marked_tests", name=name)
        is_default = not config.tables and (name == "main" or not config.names_results(name))
        own = config if is_default or name in config.tables else replace(config, defaults={})
        suite = own.suite(name, gate="no_worse" if "margin" in own.table(name) else "regression")
        rows = [{"score": None, **(row or {}), "id": case} for case, row in suites[name].items()]
        yield replace(suite, candidate=rows, command=None)


def _require_collected(check: PolicyCheck, top: Path, start: Path) -> None:
    """Refuse to pass over a save of this project's tests. A copy of a judged save is none."""
    with check.working():
        saved = {name: store.Baseline.existing(name).entries[-1].save.ids for name in store.names()}
    config, judged = check.config, (suite.baseline[1:].partition(":")[0] for suite in check.suites)
    covered = {case for name in judged for case in saved.get(name, ())}
    ours = {config.folder.resolve(), start}
    for name, ids in saved.items():
        tests = (top / case.partition("::")[0] for case in ids if ".py::" in case)
        is_ours = any(ours.intersection(test.parents) for test in tests)
        is_of_check = name in (config.tables or ["main"]) and config.names_results(name)
        if is_ours and covered.isdisjoint(ids) and not is_of_check:
            raise Refusal.of("no_marked_tests.saved", name=name, folder=store.FOLDER)


def _describe(refusal: Refusal) -> str:
    return inert(f"Refused. {refusal} [{refusal.code}]")
