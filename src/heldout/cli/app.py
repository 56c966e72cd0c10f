"""The table of commands, and parsing."""

import pkgutil

from cyclopts import App, CycloptsError, Parameter

from heldout._version import __version__
from heldout.cli import commands
from heldout.errors import Refusal

_ORDER = (
    "compare split show power rank leaks init seal status gate peek next unseal report verify "
    "replay demo"
).split()


def build() -> App:
    app = App(
        name="heldout",
        help="Did this change really help, on cases it was never tuned on?",
        help_epilogue="Exit codes: 0 pass, 1 fail, 2 refused, 3 insufficient, 70 a bug of ours.",
        version=__version__,
        default_parameter=Parameter(negative=()),
    )
    for module in pkgutil.iter_modules(commands.__path__):
        name = module.name
        app.command(f"{commands.__name__}.{name}:{name}", name=name, sort_key=_ORDER.index(name))
    app.register_install_completion_command(add_to_startup=False, group="Shell")
    return app


def run(arguments: list[str]) -> int:
    try:
        command, bound, _ = build().parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        if isinstance(error.__cause__, Refusal):
            raise error.__cause__ from None
        known = arguments[:1] if arguments[:1] and arguments[0] in _ORDER else []
        raise Refusal(str(error), f"See `{' '.join(['heldout', *known])} --help`.") from None
    return int(command(*bound.args, **bound.kwargs) or 0)
