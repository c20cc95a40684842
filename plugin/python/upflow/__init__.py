"""Runs ONNX models on CPUs and Ascend NPUs. It has ONNX Runtime's interface, and can take its place."""

from upflow import _native
from upflow._custom_ops import CustomOp, TensorType, UnknownExtent
from upflow._errors import (
    BuildError,
    CancelledError,
    DeviceError,
    Error,
    InternalError,
    InvalidArgumentError,
    InvalidModelError,
    NotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
    TimedOutError,
    UnsupportedError,
)
from upflow._futures import RunFuture
from upflow._loading import compile
from upflow._ops import Op
from upflow._ort_api import *  # noqa: F403 (The rarer names of ONNX Runtime, for `import upflow as ort`.)
from upflow._ort_api import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from upflow._replacement import replace_onnxruntime
from upflow._runtime import BuildStats, Device, MemoryStats, Runtime
from upflow._tensor import Tensor, from_dlpack, tensor, zeros

__version__ = _native.version()
__all__ = [
    "BuildError",
    "BuildStats",
    "CancelledError",
    "CustomOp",
    "Device",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "InvalidArgumentError",
    "InvalidModelError",
    "MemoryStats",
    "ModelMetadata",
    "NodeArg",
    "NotFoundError",
    "Op",
    "OrtValue",
    "OutOfMemoryError",
    "OutOfRangeError",
    "RunFuture",
    "RunOptions",
    "Runtime",
    "SessionOptions",
    "Tensor",
    "TensorType",
    "TimedOutError",
    "UnknownExtent",
    "UnsupportedError",
    "compile",
    "from_dlpack",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "tensor",
    "zeros",
]
