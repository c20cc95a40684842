"""ONNX Runtime's option objects, and what they mean here. Its own objects are read in the same way."""

import enum
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from upflow import _native
from upflow._errors import InvalidArgumentError, NotFoundError
from upflow._runtime import LOGGER, Device, Runtime, as_device, shared_runtime

CPU_PROVIDER, ASCEND_PROVIDER = "CPUExecutionProvider", "CANNExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Any other attribute of ONNX Runtime's may be set as well, and has no effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise NotFoundError(f'the options have no entry "{key}"')
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Has no effect: one build serves every extent."""


class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options. `timeout` is in seconds."""

    def __init__(self, *, timeout: float | None = None) -> None:
        self.timeout = timeout
        self._flag = _native.Flag()

    @property
    def terminate(self) -> bool:
        return self._flag.get()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._flag.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


class Settings(NamedTuple):
    threads: int
    optimize: bool
    fallback: bool
    external_data_dir: str


def settings_of(options: Any) -> Settings:
    if not hasattr(options, "get_session_config_entry"):
        raise TypeError(f"sess_options must be a SessionOptions, not {type(options).__name__}")

    def entry(key: str) -> str:
        try:
            return options.get_session_config_entry(key)
        except RuntimeError:
            return ""

    # Their users expect a file, so silence would mislead.
    if options.enable_profiling:
        warnings.warn("enable_profiling has no effect; call the session's profile()", stacklevel=3)
    if options.optimized_model_filepath:
        warnings.warn("optimized_model_filepath has no effect; upflow.compile() writes a ready model", stacklevel=3)
    return Settings(
        threads=options.intra_op_num_threads,
        optimize=int(options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL,
        fallback=entry("session.disable_cpu_ep_fallback") != "1",
        external_data_dir=entry("session.model_external_initializers_file_folder_path"),
    )


def limits_of(options: Any) -> tuple[float, _native.Flag | None]:
    """A run's timeout, and the flag that terminates it."""
    if not isinstance(options, RunOptions):
        if not hasattr(options, "terminate"):
            raise TypeError(f"run_options must be a RunOptions, not {type(options).__name__}")
        flag = _native.Flag()
        flag.set(bool(options.terminate))
        return 0.0, flag
    if options.timeout is not None and not options.timeout > 0:
        raise InvalidArgumentError(f"timeout is {options.timeout}, but must be a positive number of seconds or None")
    return float(options.timeout or 0), options._flag


def device_for(providers: Providers, provider_options: Sequence[Mapping[Any, Any]] | None, runtime: Runtime) -> Device:
    """The first provider that this machine has, as in ONNX Runtime, which also ends with the CPU."""
    if isinstance(providers, str):
        raise InvalidArgumentError(f'providers must be a list, such as ["{providers}"]')
    if provider_options is not None and len(provider_options) != len(providers):
        raise InvalidArgumentError(
            f"there are {len(providers)} providers, but {len(provider_options)} provider_options"
        )
    for index, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        if name == CPU_PROVIDER:
            break
        reason = f"Upflow has {ASCEND_PROVIDER} and {CPU_PROVIDER}, and other devices through device="
        if name == ASCEND_PROVIDER:
            card = (provider_options[index] if provider_options else options).get("device_id", 0)
            try:
                return as_device(f"ascend:{card}", runtime)
            except NotFoundError as error:
                reason = str(error)
        warnings.warn(f"the provider {name} is skipped: {reason}", stacklevel=3)
    return as_device("cpu", runtime)


def get_available_providers() -> list[str]:
    has_npu = any(kind["name"] == "ascend" and kind["available"] for kind in shared_runtime().devices())
    return [ASCEND_PROVIDER, CPU_PROVIDER] if has_npu else [CPU_PROVIDER]


def get_device() -> str:
    """In ONNX Runtime's words, which tell CPU from GPU."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger "upflow" by ONNX Runtime's scale: 0 is verbose, 2 warning and 4 fatal."""
    LOGGER.setLevel(logging.DEBUG * (severity + 1))
