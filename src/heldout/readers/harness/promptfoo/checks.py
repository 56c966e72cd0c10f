"""A test's assertions: what they are, and whether one of them broke instead of failing."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from heldout.readers.harness import support
from heldout.readers.table import Record

_JUDGED = re.compile(
    r"rubric|model-graded|factuality|g-eval|relevance|^(not-)?(context-|similar|classifier|"
    r"moderation|select-best|pi$|promptfoo:redteam|trajectory:goal)"
)
# promptfoo writes these as ordinary failures. Only its newest versions mark some of them.
_BROKE = re.compile(
    r"Custom function threw error|(Python|Ruby) code execution failed|Scoring function error"
    r"|Webhook error|Invalid regex pattern|Could not perform remote grading|Moderation API error"
    r"|Could not extract JSON from|llm-rubric produced malformed|Error parsing output"
    r"|Factuality checker output did not|LLM-proposed evaluation|LLM does not propose"
    r"|Unknown error fetching|No embedding$|Embedding not found|No output$|API (call )?error"
    r"|Model grader produced a malformed"
)
# These judges give a measurement, and a verdict always holds it against the threshold.
_MEASURING = re.compile(r"(not-)?(context-|answer-relevance|similar|classifier)")
_MEASURED = re.compile(r"\d (is )?([<>]|(less|greater) than)|met the similarity threshold")
# How an assertion that asks no judge words its failure.
_UNJUDGED = re.compile(
    r"Expected (output|finish reason|word count|(exact )?tool)|Word count|Missing required"
    r"|(Custom function|(Python|Ruby) code) returned|(JSON|XML|SQL) (does not|is missing|parsing)"
)


class Grading(Struct, rename="camel"):
    passed: bool | None = field(name="pass", default=None)
    score: Any = None
    reason: Any = None
    assertion: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    component_results: "list[Grading | None] | None" = None

    def parts(self) -> "Iterator[Grading]":
        """Itself, and all below it."""
        yield self
        for part in filter(None, self.component_results or ()):
            yield from part.parts()

    def leaves(self) -> "list[Grading]":
        return [part for part in self.parts() if not part.component_results]


def _broke(check: Grading, output: Any) -> bool:
    reason, kind = str(check.reason), str((check.assertion or {}).get("type"))
    if check.passed:  # Older versions negate a judge that broke, and so pass.
        return kind.startswith("not-") and bool(_BROKE.match(reason))
    if _MEASURING.match(kind) and not check.score:
        return not _MEASURED.search(reason)
    if not _BROKE.match(reason):
        return False
    # An assertion that parses the output as JSON throws to say that it is none.
    code = str((check.assertion or {}).get("value"))
    if isinstance(output, str) and re.search(r"(JSON\.parse|json\.loads)\(\s*output\s*\)", code):
        try:
            json.loads(output)
        except (ValueError, RecursionError):
            return False
    return True


def may_be_a_judges(reason: str) -> bool:
    """Whether a failure's reason is free text, which a judge's verdict and its error both are."""
    known = _UNJUDGED.match(reason) or _BROKE.match(reason) or _is_measured(reason)
    return bool(reason.strip()) and not known


def _is_measured(reason: str) -> bool:
    """An aggregate score may have a broken judge's 0 in it."""
    return bool(_MEASURED.search(reason[:60])) and not reason.startswith("Aggregate")


def without_broken(
    scores: Record, result: Grading | None, output: Any, *, threshold: bool
) -> Record:
    """The scores without those that a broken grader had a part in."""
    if result is None:
        return scores
    if any((part.metadata or {}).get("graderError") for part in result.parts()):
        return dict.fromkeys(scores)
    leaves = result.leaves()
    broken = [check for check in leaves if _broke(check, output)]
    if not broken:
        return scores
    nested = any(part.component_results for part in list(result.parts())[1:])
    if nested:
        return dict.fromkeys(scores)
    others = {_metric(check.assertion) for check in leaves} - {_metric(c.assertion) for c in broken}
    if not threshold and sum(check.passed is False for check in leaves) > sum(
        not c.passed for c in broken
    ):
        others.add("success")  # It failed whatever the broken one would have said.
    return {name: score if name in others else None for name, score in scores.items()}


def _metric(assertion: dict[str, Any] | None) -> str | None:
    name = (assertion or {}).get("metric")
    return support.score_name(name, ("success", "score")) if isinstance(name, str) else None


def _provider(given: Any) -> Any:
    """One spelling for a provider given by id, with settings, or as an object that was loaded."""
    if not isinstance(given, dict):
        return given
    if name := given.get("id") or given.get("modelName") or given.get("label"):
        return {"model": name, "config": given.get("config")}
    return {kind: _provider(each) for kind, each in given.items()}


def _settings(assertion: Record, options: Record) -> Record:
    own = {k: v for k, v in assertion.items() if k not in ("metric", "provider", "assert")}
    if own.get("weight") == 1:
        del own["weight"]
    if _JUDGED.search(str(assertion.get("type"))):
        own["model"] = _provider(assertion.get("provider") or options.get("provider"))
        own |= {key: own.get(key) or options.get(key) for key in ("rubricPrompt", "factuality")}
    inner = [_settings(each, options) for each in _inner(assertion)]
    return own | {"assert": sorted(inner, key=support.describe)}


def _inner(assertion: Record) -> list[Record]:
    inner = assertion.get("assert")
    return [each for each in inner if isinstance(each, dict)] if isinstance(inner, list) else []


def graders(assertions: list[Record], options: Record, verdict: Record) -> dict[str, str]:
    """By named metric, and under "" for the whole test. `verdict` is how it combines them."""
    found: dict[str, list[str]] = {}
    for check in assertions:
        found.setdefault("", []).append(support.describe(_settings(check, options)))
        for each in (check, *_inner(check)):
            if name := _metric(each):
                found.setdefault(name, []).append(support.describe(_settings(each, options)))
    if found and any(verdict.values()):
        found[""].append(support.describe(verdict))
    return {name: "; ".join(sorted(texts)) for name, texts in found.items()}


def judges(assertions: list[Record], options: Record) -> Iterator[tuple[str, str]]:
    """Each judge model that is named, with a metric in which it has a part."""
    for check in assertions:
        for each in (check, *_inner(check)):
            if model := _settings(each, options).get("model"):
                for metric in {"success", "score", _metric(check), _metric(each)}:
                    if metric:
                        yield metric, support.describe(model)
