"""For a Python that lacks Upflow, but has inherited the path of `python -m upflow`."""

import importlib
import os
import sys
import warnings


def step_aside() -> None:
    """The import that is under way then gives the real package, or fails as it would have."""
    sys.path[:] = [entry for entry in sys.path if os.path.basename(entry) != "_stand_in"]
    del sys.modules["onnxruntime"], sys.modules[__name__]
    importlib.import_module("onnxruntime")
    warnings.warn(f"Upflow is not installed for {sys.executable}, so that keeps ONNX Runtime", stacklevel=3)
