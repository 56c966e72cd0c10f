"""The command line: the only place that prints or exits.

Each module of `commands/` has one function of its own name, which returns the exit code. They
import the engine inside that function, so that --help and --version stay quick.
"""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

from heldout.core import wording
from heldout.core.findings import Refusal

REFUSED = 2
BUG = 70
INTERRUPTED = 130

_UNUSED = {f"numpy.{part}" for part in "ctypeslib f2py fft polynomial random testing".split()}


class _OnUse:
    """SciPy imports all of NumPy, even its Fortran tools and test helpers. Those can wait."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _UNUSED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def program() -> int:
    """`main` for a process that does nothing else, and so may be set up for speed."""
    # Nothing here multiplies matrices, and idle BLAS threads spin on the cores that Polars needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Modules and decoded rows hold next to no garbage, yet searching them takes a fifth of a run.
    gc.set_threshold(1_000_000)
    sys.meta_path.insert(0, _OnUse)
    codes: list[int] = []
    atexit.register(_leave, codes)  # Registered first, so it runs after every other clean-up.
    codes.append(main())
    return codes[0]


def _leave(codes: list[int]) -> None:
    """Spare the interpreter taking a thousand modules apart, which the system does at once."""
    for code in codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(code)


def main(arguments: Sequence[str] | None = None) -> int:
    from heldout.cli import app, output, refusals

    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with wording.spelling_options(wording.as_flag):
            try:
                with output.showing_progress():
                    return app.run(words)
            except Refusal as refusal:
                refusals.show(refusal, words)
                return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BaseException as error:  # Polars' panics are no Exception, and 1 would mean "fail".
        if isinstance(error, SystemExit):
            raise
        for line in traceback.format_exc().splitlines():
            output.note(line)
        output.note("heldout: this is a bug of ours, not a verdict. Please report it.")
        return BUG
