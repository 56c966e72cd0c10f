"""Tell whether a change to an AI system helped, on held-out cases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heldout._interrupts import load_polars
from heldout._version import __version__
from heldout.core.findings import Refusal
from heldout.core.split import HELD_OUT_FRAC, HELD_OUT_SEED, compute_held_out_set, is_held_out

if TYPE_CHECKING:
    from heldout.api.cases import load_cases
    from heldout.api.check import check
    from heldout.api.compare import compare
    from heldout.api.cycle import Cycle
    from heldout.api.functions import power, rank, run, save_baseline
    from heldout.report.objects import Report
    from heldout.schema.suite import Case

# These load on first use, so that importing the package does not import Polars or SciPy.
_LAZY = {
    "Case": "schema.suite",
    "Cycle": "api.cycle",
    "Report": "report.objects",
    "check": "api.check",
    "compare": "api.compare",
    "load_cases": "api.cases",
    **dict.fromkeys(("power", "rank", "run", "save_baseline"), "api.functions"),
}

__all__ = [
    "HELD_OUT_FRAC",
    "HELD_OUT_SEED",
    "Case",
    "Cycle",
    "Refusal",
    "Report",
    "__version__",
    "check",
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
        return getattr(import_module(f"heldout.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
