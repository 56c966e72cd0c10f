"""The table of commands, and parsing."""

from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from heldout._version import __version__
from heldout.model.errors import Refusal

COMMANDS = (
    "compare run split show power rank baseline leaks init seal status gate peek next unseal "
    "report verify replay demo"
).split()


def build(names: Sequence[str] = COMMANDS) -> App:
    app = App(
        name="heldout",
        help="Tell whether a change to an AI system helped, on held-out cases.",
        help_epilogue="Exit codes: 0 pass, 1 fail, 2 refused, 3 insufficient, 70 a bug of ours.",
        version=__version__,
        default_parameter=Parameter(negative=(), show_default=_shown),
    )
    for place, name in enumerate(names):
        command = getattr(import_module(f"heldout.cli.commands.{name}"), name)
        app.command(command, name=name)
        app[name].sort_key = place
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
    return int(command(*bound.args, **bound.kwargs) or 0)
