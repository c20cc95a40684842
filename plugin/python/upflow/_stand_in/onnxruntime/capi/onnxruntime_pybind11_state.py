"""What ONNX Runtime has in its native module."""

import functools
import importlib.util
import os
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import upflow
from upflow._ort_api import *  # noqa: F403
from upflow._ort_value import OrtValueVector  # noqa: F401
from upflow._replacement import real_folder

# ONNX Runtime raises these two for faults of every kind, so they catch all of Upflow's.
Fail = RuntimeException = upflow.Error
InvalidArgument = upflow.InvalidArgumentError
InvalidGraph = InvalidProtobuf = upflow.InvalidModelError
NoSuchFile = NoModel = NotFound = upflow.NotFoundError
NotImplemented = upflow.UnsupportedError
EPFail = DeviceReset = upflow.DeviceError
EngineError = upflow.BuildError
ModelLoadCanceled = upflow.CancelledError


class ModelLoaded(upflow.Error):
    """Never raised: a session loads one model."""


class ModelRequiresCompilation(upflow.Error):
    """Never raised: a load compiles what it needs."""


get_default_session_options = upflow.SessionOptions

# Native parts of ONNX Runtime's tools, which convert weights and list operators. They run no model.
_OF_THE_TOOLS = ("quantize_", "pack_", "get_all_operator_schema", "get_all_opkernel_def")


@functools.cache
def _real_module() -> ModuleType | None:
    folder, name = real_folder(), f"upflow._real.{__name__.rpartition('.')[2]}"
    spec = PathFinder.find_spec(name, [os.path.join(folder, "capi")]) if folder else None
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def __getattr__(name: str) -> Any:
    """The tools import these whether or not they will use them, so only a call loads ONNX Runtime's native code."""
    if not name.startswith(_OF_THE_TOOLS):
        raise AttributeError(f'Upflow stands in for onnxruntime, and has no "{name}"')

    def call(*arguments: object, **keywords: object) -> Any:
        if (module := _real_module()) is None:
            raise upflow.UnsupportedError(f"{name} is one of ONNX Runtime's tools: pip install onnxruntime")
        return getattr(module, name)(*arguments, **keywords)

    return call
