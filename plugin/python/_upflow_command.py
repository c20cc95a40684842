"""The wheel's `upflow` command. It lies outside the package, so that starting the program imports no NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # `compare` and hf:// use this environment's packages, whether or not it is activated.
    os.environ.setdefault("UPFLOW_PYTHON", sys.executable)
    os.execv(os.path.join(os.path.dirname(__file__), "upflow/bin/upflow"), ["upflow", *sys.argv[1:]])
