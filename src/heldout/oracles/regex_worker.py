"""The only code that runs users' regular expressions. It is run as a script, never imported.

Each line of stdin is [operation, [[pattern, text], ...]]. Each pair gets one line of JSON, written
at once, so that the parent can time every operation and knows which one hangs.
"""

import gc
import json
import re
import signal
import sys
from functools import cache

_ORPHAN_SECONDS = 8
_compiled = cache(re.compile)


def _compile(pattern: str, text: str) -> bytes:
    """Return the number of groups, or why the pattern is invalid."""
    try:
        return b"%d\n" % _compiled(pattern).groups
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        return json.dumps(str(error)).encode() + b"\n"


def _search(pattern: str, text: str) -> bytes:
    return b"true\n" if _compiled(pattern).search(text) else b"false\n"


def _extract(pattern: str, text: str) -> bytes:
    taken = None
    for match in _compiled(pattern).finditer(text):
        taken = match[1]
    return json.dumps(taken).encode() + b"\n"


def main() -> None:
    gc.disable()
    # The parent keeps the deadline. The alarm only ends a worker whose parent was killed.
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    operations = {"compile": _compile, "search": _search, "extract": _extract}
    out = sys.stdout.buffer
    out.write(b'"ready"\n')
    out.flush()
    for line in sys.stdin.buffer:
        name, pairs = json.loads(line)
        operation = operations[name]
        for pattern, text in pairs:
            alarm(_ORPHAN_SECONDS)
            out.write(operation(pattern, text))
            out.flush()
        alarm(0)


if __name__ == "__main__":
    main()
