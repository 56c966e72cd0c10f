"""The table of commands, and parsing."""

from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Group, Parameter

from heldout._interrupts import load_polars
from heldout._version import __version__
from heldout.model.errors import Refusal

GROUPS = {
    "Decide whether a change helped": "compare run baseline rank",
    "Plan and inspect": "demo show power split leaks",
    "Keep a sealed hold-out": "init seal gate status next unseal peek",
    "Reports and records": "report verify replay",
}
COMMANDS = " ".join(GROUPS.values()).split()


def build(names: Sequence[str] = COMMANDS) -> App:
    app = App(
        name="heldout",
        help="Tell whether a change to an AI system helped, on held-out cases.\n\n"
        "Start with `heldout compare OLD NEW` on two result files, or `heldout run` to make them.",
        help_epilogue="Exit codes: 0 pass, 1 fail, 2 refused, 3 insufficient, 70 a bug of ours.",
        version=__version__,
        group_commands=Group("Other", sort_key=len(GROUPS)),
        default_parameter=Parameter(negative=(), show_default=_shown),
    )
    groups = {
        name: group
        for place, (title, members) in enumerate(GROUPS.items())
        for group in [Group(title, sort_key=place)]
        for name in members.split()
    }
    for place, name in enumerate(names):
        command = getattr(import_module(f"heldout.cli.commands.{name}"), name)
        app.command(command, name=name)
        app[name].sort_key, app[name].group = place, groups[name]
        app[name].default_parameter = app.default_parameter
    if len(names) > 1:
        app.register_install_completion_command()
    return app


def _shown(default: object) -> str | None:
    return None if default is None or default is False or default == () else str(default)


def run(arguments: list[str]) -> int:
    named = [name for name in arguments[:1] if name in COMMANDS]
    try:
        app = build(named or COMMANDS)
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        if isinstance(error.__cause__, Refusal):
            raise error.__cause__ from None
        raise Refusal(str(error), f"See `{' '.join(['heldout', *named])} --help`.") from None
    if command.__module__.startswith("heldout"):  # Not --help or --version.
        load_polars()
    return int(command(*bound.args, **bound.kwargs) or 0)
