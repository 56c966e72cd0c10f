"""Loading Polars without losing Ctrl-C."""

import signal
import sys
import threading
from importlib import import_module


def load_polars() -> None:
    """Import Polars, and put back the handler of Ctrl-C that the process had.

    Under Polars' own handler, Ctrl-C no longer ends a wait for a lock, a thread or a subprocess.
    """
    if "polars" in sys.modules:
        return
    handler = signal.getsignal(signal.SIGINT)
    import_module("polars")
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)
