"""A report as one page that needs nothing else, and is allowed to fetch nothing."""

import base64
import hashlib
import html
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from heldout.model import phrases
from heldout.model.findings import Findings
from heldout.render import Result, escape, tables
from heldout.render.plot import Axis
from heldout.render.view import View, view_of

_MOST_ROWS = 1000


def draw(result: Result) -> str:
    view = view_of(result)
    style, script = _asset("page.css"), _asset("page.js")
    findings = result if isinstance(result, Findings) else None
    page = _template().render(
        view=view,
        primary=findings and findings.primary,
        question=view.gate.wording if view.gate else "",
        compared=_compared(findings) if findings else [],
        record=_record(result),
        fields=_fields(view),
        style=Markup(style),
        script=Markup(script),
        allowed=Markup(
            f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
            "base-uri 'none'; form-action 'none'"
        ),
    )
    return escape.ascii_only(page + "\n")


def framed(page: str) -> str:
    """A page inside a notebook, where neither can reach the other's styles or scripts."""
    return (
        f'<iframe title="heldout report" sandbox="allow-scripts" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:46rem;border:0"></iframe>'
    )


@cache
def _asset(name: str) -> str:
    return (resources.files(__package__) / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _as_text(value: Any) -> Markup:
    """Autoescaping leaves control characters and workflow commands, so go further."""
    return value if isinstance(value, Markup) else Markup(escape.markup(str(value)))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    environment.globals.update(phrases=phrases, Axis=Axis, few=tables.FEW, most=_MOST_ROWS)
    return environment.get_template("page.html")


def _compared(findings: Findings) -> list[tuple[str, str]]:
    roles = ("baseline", "candidate", "cases")
    return [(role, str(name)) for role in roles if (name := findings.inputs.get(role))]


def _record(result: Result) -> list[tuple[str, str]]:
    cycle = result.cycle if isinstance(result, Findings) else None
    stated = (
        f"{key} = {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
        for key, value in result.policy.items()
        if value
    )
    record = {
        "policy": "; ".join(stated),
        "scores": result.grader and result.grader.kind == "recorded" and "as recorded in the runs",
        "evaluator": f"{result.evaluator.name}, revision {result.evaluator.revision}",
        "report id": result.id,
        "case ids digest": result.holdout_digest,
        "plan digest": cycle and cycle.plan_digest,
        "seal digest": cycle and cycle.seal_digest,
    }
    return [(name, str(value)) for name, value in record.items() if value]


def _fields(view: View) -> list[str]:
    """The labels by which listed cases can be filtered."""
    return sorted({f"{k} = {v}" for case in view.cases for k, v in case.fields.items()})
