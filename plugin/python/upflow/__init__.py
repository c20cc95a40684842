"""Runs ONNX models on CPUs and Ascend NPUs. `InferenceSession` takes the place of ONNX Runtime's."""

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
from upflow._io_binding import IOBinding, OrtValue
from upflow._ops import Op
from upflow._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    SessionOptions,
    set_default_logger_severity,
)
from upflow._ports import ModelMetadata, NodeArg
from upflow._providers import get_available_providers, get_device
from upflow._run_options import RunOptions
from upflow._runtime import BuildStats, Device, MemoryStats, Runtime
from upflow._session import InferenceSession, compile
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
    "set_default_logger_severity",
    "tensor",
    "zeros",
]
