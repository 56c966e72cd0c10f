"""The pytest plug-in: marked tests are a suite's cases, and its verdict decides the session.

Every session loads this module, in any version of pytest. All else waits for one of the flags.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("heldout").addoption
    add("--heldout", action="store_true", help="Compare each marked suite with its saved baseline.")
    add("--heldout-save", action="store_true", help="Save each marked suite as its baseline.")
    add(
        "--heldout-policy-from", metavar="REF", help="Take the policy and the saves from a git ref."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "heldout(suite='main'): this test is a case of that suite.")
    judging, saving = config.option.heldout, config.option.heldout_save
    if judging and saving:
        raise pytest.UsageError("Give --heldout or --heldout-save, not both.")
    if config.option.heldout_policy_from is not None and not judging:
        raise pytest.UsageError("--heldout-policy-from needs --heldout.")
    if (judging or saving) and not (config.option.collectonly or config.option.setuponly):
        from heldout.pytest_plugin.session import MarkedTests

        config.pluginmanager.register(MarkedTests(config))


@pytest.fixture
def heldout_record(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Record the case's `score`, `text`, `cost` or any other field of a result row."""
    return recorded_by(request.node).update


def recorded_by(test: pytest.Item) -> dict[str, Any]:
    recorded: dict[str, Any] = vars(test).setdefault("heldout_recorded", {})
    return recorded
