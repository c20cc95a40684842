"""Runs a Python program with Upflow in the place of ONNX Runtime, also in the processes that it starts.

usage: python -m upflow SCRIPT [ARGUMENT ...]
       python -m upflow -m MODULE [ARGUMENT ...]
       python -m upflow -c CODE [ARGUMENT ...]

UPFLOW_DEVICE, UPFLOW_THREADS and UPFLOW_OPTIONS choose where and how its models run.
For Upflow's own commands, see `upflow --help`.
"""

import os
import re
import sys

from upflow._replacement import STAND_IN


def _interpreter_options() -> list[str]:
    """What came before `-m upflow`, whose `m` may end a group of letters, as in `-um upflow`."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if words[-1:] == ["upflow"]:
        words[-2:] = ["".join(words[-2:])]
    last = re.fullmatch(r"(-\w*)mupflow", words[-1]) if words else None
    return [word for word in (*words[:-1], last[1]) if word != "-"] if last else []


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    if sys.flags.ignore_environment:
        sys.exit("python -m upflow needs PYTHONPATH, which -E and -I ignore; call upflow.replace_onnxruntime() instead")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STAND_IN, os.environ.get("PYTHONPATH")]))
    # A new interpreter, so that the program is `__main__` in every respect, and starts with nothing imported.
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *arguments])


if __name__ == "__main__":
    main()
