"""Tell whether a change to an AI system helped, on held-out cases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heldout._interrupts import load_polars
from heldout._version import __version__
from heldout.model.errors import Refusal
from heldout.model.split import HELD_OUT_FRAC, HELD_OUT_SEED, compute_held_out_set, is_held_out

if TYPE_CHECKING:
    from heldout.commands.api import compare, power, rank, save_baseline
    from heldout.commands.cases import Case, load_cases
    from heldout.commands.cycle_api import Cycle
    from heldout.commands.report import Report
    from heldout.commands.run.api import run

# These load on first use, so that importing the package does not import Polars or SciPy.
_LAZY = {
    "Case": "cases",
    "Cycle": "cycle_api",
    "Report": "report",
    "compare": "api",
    "load_cases": "cases",
    "power": "api",
    "rank": "api",
    "run": "run.api",
    "save_baseline": "api",
}

__all__ = [
    "HELD_OUT_FRAC",
    "HELD_OUT_SEED",
    "Case",
    "Cycle",
    "Refusal",
    "Report",
    "__version__",
    "compare",
    "compute_held_out_set",
    "is_held_out",
    "load_cases",
    "power",
    "rank",
    "run",
    "save_baseline",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'heldout' has no attribute {name!r}")
        load_polars()
        return getattr(import_module(f"heldout.commands.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
