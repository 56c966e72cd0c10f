import argparse
import json
import sys
from contextlib import nullcontext
from typing import Annotated, NoReturn

from cyclopts import Parameter

from heldout import render
from heldout.cli import REFUSED, output, reports
from heldout.model import progress
from heldout.model.errors import Refusal
from heldout.model.gates import SIGN_GATES


def replay(*flags: Annotated[str, Parameter(allow_leading_hyphen=True, show=False)]) -> int:
    """Stand in for agent-harness's evaluator: same flags, files and exit codes.

    Prints an eval-run/v1 record. A refusal is a JSON object on stderr.

    Example: `heldout replay --cases cases.jsonl --experiences ledger.jsonl --candidate lc.json
    --baseline old.json --candidate-outputs new.json --split dev`

    Required:

    - `--cases FILE...` The eval-case/v1 records of one suite.
    - `--experiences FILE...` The ledger of estate-experience/v1 records.
    - `--candidate FILE` The learning-candidate/v1 record.
    - `--baseline FILE` The baseline's eval-outputs/v1 record.
    - `--candidate-outputs FILE` The candidate's eval-outputs/v1 record.

    Optional:

    - `--genome FILE` The candidate-genome/v1 record. Required if one is named.
    - `--labels [FILE...]` An eval-labels/v1 record for each arm, for judge cases.
    - `--split holdout|dev` The side to evaluate. Default: holdout.
    - `--salt-source NAME@COMMIT` The salt of the split. Required for holdout.
    - `--salt-at TIME` When the salt was drawn: after the candidate was made.
    - `--gate offline_eval|replay|retrieval_regression` Default: offline_eval.
    - `--min-cases N` The fewest cases for a verdict. Default: 20.
    - `--min-delta X` The least gain in pass rate. Default: 0.
    - `--max-sign-p X` The one-sided sign test's p must be under this. Default: 0.05.
    - `--at TIME` The time to record, like 2026-03-15T09:30:00Z. Default: now.
    - `--out FILE` Also write heldout's own report, in the format of the suffix. May repeat.
    - `--format json` The only format that this command prints.
    """
    # A program that parses stderr as the refusal must not find progress lines before it.
    quiet = nullcontext() if sys.stderr.isatty() else progress.listening(lambda *_: None)
    try:
        with quiet:
            return _run(_parser().parse_args(flags))
    except Refusal as refusal:
        refused = json.dumps({"status": "refused", "error": str(refusal)})
        # `note` would defuse a CI command in a way that is no longer JSON.
        output.note(refused.replace("##", "#\\u0023"))
        return REFUSED


def _run(arguments: argparse.Namespace) -> int:
    from heldout.commands.replay.evaluate import evaluate
    from heldout.commands.replay.request import Request

    given = vars(arguments)
    given.pop("format", None)
    out = given.pop("out", ())
    request = Request(**given)
    reports.check_targets(out, request.paths)
    replayed = evaluate(request, with_text=reports.wants_text("json", out, include_text=False))
    reports.save(replayed.report, out)
    output.data(render.as_json(json.loads(json.dumps(replayed.record, sort_keys=True))))
    for warning in replayed.report.warnings:
        output.note(f"heldout: warning ({warning.code}). {warning.message}")
    return reports.EXIT_CODES[replayed.report.verdict]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(message, "See `heldout replay --help`.")


def _parser() -> _Parser:
    """The evaluator's callers rely on argparse's habits, such as a repeated flag's last value."""
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    for flag in ("--cases", "--experiences"):
        parser.add_argument(flag, nargs="+", required=True)
    for flag in ("--baseline", "--candidate-outputs", "--candidate"):
        parser.add_argument(flag, required=True)
    for flag in ("--genome", "--salt-source", "--salt-at", "--at"):
        parser.add_argument(flag)
    parser.add_argument("--labels", nargs="*")
    parser.add_argument("--split", choices=("holdout", "dev"))
    parser.add_argument("--gate", choices=SIGN_GATES)
    parser.add_argument("--min-cases", type=int)
    parser.add_argument("--min-delta", type=float)
    parser.add_argument("--max-sign-p", type=float)
    parser.add_argument("--out", action="append")
    parser.add_argument("--format", choices=("json",))
    return parser
