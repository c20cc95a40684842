"""Puts Upflow in the place of the package `onnxruntime`.

_stand_in holds a package of that name, and a record of its installation. So nothing is patched: with that folder first
on the path, imports, `find_spec`, `importlib.metadata` and the workers of `multiprocessing` all find it unaided.
"""

import importlib
import os
import sys
from importlib.machinery import PathFinder

from upflow._errors import Error

STAND_IN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")
_NAME = "onnxruntime"


def replace_onnxruntime() -> None:
    """From here on, `import onnxruntime` gives Upflow, in this process and in those of `multiprocessing`."""
    imported = sys.modules.get(_NAME)
    if imported is not None and not hasattr(imported, "__upflow_version__"):
        raise Error(
            f"onnxruntime is already imported, from {getattr(imported, '__file__', imported)}, so it is too late to "
            "replace it: call upflow.replace_onnxruntime() before importing any library that uses it, or start the "
            "program with `python -m upflow`"
        )
    if imported is None:
        sys.modules.pop(_NAME, None)  # None there forbids the import.
    sys.path[:] = [STAND_IN, *(entry for entry in sys.path if entry != STAND_IN)]
    importlib.import_module(_NAME)


def real_path() -> list[str]:
    """`sys.path` without the stand-in, which a parent process may have put there under another name."""
    return [os.fspath(entry) for entry in sys.path if os.path.basename(entry) != "_stand_in"]


def real_folder() -> str | None:
    """That of ONNX Runtime's own package, if it is installed."""
    spec = PathFinder.find_spec(_NAME, real_path())
    return os.path.dirname(spec.origin) if spec and spec.origin and spec.submodule_search_locations else None
