"""Every public name of the package `onnxruntime`, with those functions that concern the whole process."""

import enum
import logging
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from upflow import _native, _options
from upflow._adapters import AdapterFormat, LoraAdapter
from upflow._errors import InvalidArgumentError, UnsupportedError
from upflow._io_binding import IOBinding
from upflow._model_compiler import ModelCompiler, OrtCompileApiFlags
from upflow._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    SessionOptions,
)
from upflow._ort_devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    get_ep_devices,
)
from upflow._ort_value import OrtValue, copy_tensors
from upflow._packages import ModelPackageComponentContext, ModelPackageContext, ModelPackageOptions
from upflow._ports import ModelMetadata, NodeArg
from upflow._providers import get_all_providers, get_available_providers, get_device
from upflow._run_options import RunOptions
from upflow._runtime import LOGGER, logging_level, shared_runtime
from upflow._session import InferenceSession
from upflow._sparse import OrtSparseFormat, SparseTensor

# The release whose interface this is. _stand_in has a record of the same version.
ONNXRUNTIME_VERSION = "1.32.0"
SessionIOBinding = IOBinding


def get_version_string() -> str:
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"Upflow {_native.version()}, in the place of ONNX Runtime {ONNXRUNTIME_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    for kind in shared_runtime().devices():
        print(f"{kind['name']}: {kind['detail']}")


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Sessions that are loaded from here on draw the same numbers in each process."""
    _options.PROCESS.seed = operator.index(seed)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For sessions whose `use_per_session_threads` is off."""
    _options.PROCESS.threads = operator.index(intra_op_num_threads)


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger "upflow" by ONNX Runtime's scale: 0 is verbose, 2 warning and 4 fatal."""
    LOGGER.setLevel(logging_level(severity))


class _Callback(logging.Handler):
    def __init__(self, callback: Callable[[int, str, str, str, str], object]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._callback(record.levelno // logging.DEBUG - 1, record.name, "", "", record.getMessage())
        except Exception:
            self.handleError(record)


def set_default_logger_callback(
    callback: Callable[[int, str, str, str, str], object] | None, severity: int = 2
) -> None:
    """`callback` gets each message's severity, category, log id, place and text."""
    if callback is not None and not callable(callback):
        raise InvalidArgumentError(f"the callback must be callable or None, but is a {type(callback).__name__}")
    for handler in [handler for handler in LOGGER.handlers if isinstance(handler, _Callback)]:
        LOGGER.removeHandler(handler)
    if callback is not None:
        LOGGER.addHandler(_Callback(callback))
        set_default_logger_severity(severity)


def _concerns_only_onnx_runtime(*arguments: object, **keywords: object) -> None:
    """Upflow has no telemetry, loads no CUDA, and shares its allocators anyway."""


disable_telemetry_events = enable_telemetry_events = _concerns_only_onnx_runtime
preload_dlls = set_default_logger_verbosity = _concerns_only_onnx_runtime
create_and_register_allocator = create_and_register_allocator_v2 = _concerns_only_onnx_runtime


def register_execution_provider_library(name: str, path: object) -> NoReturn:
    raise UnsupportedError(
        f'register_execution_provider_library: Upflow cannot load "{name}", which is built for ONNX Runtime; '
        "UPFLOW_DEVICE chooses among its own devices"
    )


def unregister_execution_provider_library(name: str) -> NoReturn:
    raise InvalidArgumentError(f'no provider library "{name}" is registered')


class _Refused(type):
    """A class that can be imported and can annotate, but says on any use why Upflow lacks it."""

    _reason: str

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(f"Upflow has no {cls.__name__}: {cls._reason}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


def _refused(reason: str, *names: str) -> list[type]:
    return [_Refused(name, (), {"_reason": reason}) for name in names]


[OrtSyncStream] = _refused("a run is complete when it returns", "OrtSyncStream")
OrtEpContextData, OrtEpContextDataBuffer, OrtExternalInitializerInfo = _refused(
    "upflow.compile() writes a precompiled model",
    *("OrtEpContextData", "OrtEpContextDataBuffer", "OrtExternalInitializerInfo"),
)
[ModelPackage] = _refused("write a package with ONNX Runtime; ModelPackageContext reads one", "ModelPackage")


class ModelPackageWriteMode(enum.IntEnum):
    PRESERVE = 0
    DENSE = 1


__all__ = [
    "AdapterFormat",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelCompiler",
    "ModelMetadata",
    "ModelPackage",
    "ModelPackageComponentContext",
    "ModelPackageContext",
    "ModelPackageOptions",
    "ModelPackageWriteMode",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtCompileApiFlags",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpContextData",
    "OrtEpContextDataBuffer",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtExternalInitializerInfo",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtSparseFormat",
    "OrtSyncStream",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]
