"""The `tenslet` command, which is also `python -m tenslet`."""

import os
import signal
import sys

from tenslet._core import _run_command


def main() -> int:
    # Python's own handlers would wait for the C++ to return, and would turn a closed pipe into an error.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _run_command([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
