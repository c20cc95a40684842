"""ONNX Runtime's session options, and what they mean here. Its own object is read in the same way.

Nothing that could change a result or a limit is dropped in silence: it is honoured, refused, or named in a warning.
"""

import contextlib
import enum
import logging
import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from upflow._errors import InvalidArgumentError, NotFoundError, UnsupportedError
from upflow._runtime import LOGGER

_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_THREADS = "session.intra_op_num_threads"
_ARENA = "session.enable_cpu_mem_arena"
_CACHE_LAYOUT = "session.gqa_value_layout"
# These tune ONNX Runtime's own rewrites, kernels and threads, or permit a less exact result, so nothing is lost.
_TUNING_PREFIXES = (
    *("mlas.", "optimization.enable_", "optimization.disable_", "optimization.minimal_build", "session.qdq"),
    *("session.disable_prepacking", "session.disable_quant_qdq", "session.disable_double_qdq", "session.disable_aot"),
    *("session.disable_qdq", "session.enable_quant_qdq", "session.x64quantprecision", "session.use_", "session.log_"),
    *("session.intra_op.", "session.inter_op", "session.force_spinning_stop", "session.dynamic_block_base"),
    *("session.graph_optimizations_loop_level", "session.load_model_format", "session.enable_mem_pattern"),
)
# Entries with an effect that Upflow lacks. ONNX Runtime's object cannot list its entries, so it is asked for these.
_UNMET_ENTRIES = (
    *("session.set_denormal_as_zero", "session.intra_op_thread_affinities", "session.strict_shape_type_inference"),
    *("session.allow_released_opsets_only", "session.disable_model_compile", "session.max_shape_override"),
    *("session.function_expansion_node_limit", "session.function_expansion_byte_limit", "ep.context_enable"),
    *("optimization.constant_folding_max_output_size_in_bytes", "session.graph_optimization_level"),
    *("session.enable_profiling", "session.optimized_model_filepath"),
)


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class Overrides:
    initializers: dict[str, Any] = field(default_factory=dict)
    extents_by_name: dict[str, int] = field(default_factory=dict)
    extents_by_denotation: dict[str, int] = field(default_factory=dict)


@dataclass
class SessionOptions:
    """ONNX Runtime's attributes. Those that only tune its own scheduling or logs have no effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    optimized_model_filepath: str = ""
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _overrides: Overrides = field(default_factory=Overrides, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise NotFoundError(f'the options have no entry "{key}"')
        return self._entries[key]

    def add_initializer(self, name: str, value: Any) -> None:
        """Replaces a weight by an array, a Tensor or an OrtValue, which is read when a session is made."""
        if name in self._overrides.initializers:
            raise InvalidArgumentError(f'the initializer "{name}" has been added already')
        self._overrides.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """As add_initializer(). The files that the model names for these weights need not exist."""
        if len(names) != len(values):
            raise InvalidArgumentError(f"there are {len(names)} names, but {len(values)} values")
        for name, value in zip(names, values):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._overrides.extents_by_name[name] = operator.index(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        self._overrides.extents_by_denotation[denotation] = operator.index(extent)

    def add_external_initializers_from_files_in_memory(self, *arguments: object) -> NoReturn:
        raise UnsupportedError("Upflow takes weights from memory one by one; use add_external_initializers()")

    def register_custom_ops_library(self, path: object) -> NoReturn:
        raise UnsupportedError(
            "Upflow cannot load ONNX Runtime's operators; give the session custom_ops, or use the execution provider"
        )


class Settings(NamedTuple):
    threads: int
    optimize: bool
    fallback: bool
    keeps_memory: bool
    external_data_dir: str
    overrides: Overrides


def _entries_of(options: Any) -> dict[str, str]:
    if isinstance(options, SessionOptions):
        return {key: str(value) for key, value in options._entries.items()}
    entries = {}
    for key in (_NO_FALLBACK, _DATA_FOLDER, _THREADS, _ARENA, _CACHE_LAYOUT, *_UNMET_ENTRIES):
        with contextlib.suppress(RuntimeError):
            entries[key] = options.get_session_config_entry(key)
    return entries


def _unmet(options: Any, entries: dict[str, str]) -> Iterator[str]:
    if options.enable_profiling:
        yield "enable_profiling has no effect; call the session's profile()"
    if options.optimized_model_filepath:
        yield "optimized_model_filepath has no effect; upflow.compile() writes a ready model"
    for key, value in entries.items():
        if not key.startswith(_TUNING_PREFIXES) and not (key in _UNMET_ENTRIES and value in ("", "0")):
            yield f'the entry "{key}" has no effect'
    if isinstance(options, SessionOptions):
        for name in sorted(vars(options).keys() - SessionOptions.__dataclass_fields__.keys()):
            yield f'SessionOptions has no attribute "{name}", so setting it has no effect'
    else:
        yield (
            "ONNX Runtime's SessionOptions does not show the initializers, dimension overrides, providers or operator "
            "libraries that were added to it, so any such have no effect; use upflow.SessionOptions"
        )


def _flag(entries: dict[str, str], key: str, default: bool) -> bool:
    value = entries.pop(key, str(int(default)))
    if value not in ("0", "1"):
        raise InvalidArgumentError(f'the entry "{key}" is "{value}", but takes "0" or "1"')
    return value == "1"


def settings_of(options: Any) -> Settings:
    if not hasattr(options, "get_session_config_entry"):
        raise TypeError(f"sess_options must be a SessionOptions, not {type(options).__name__}")
    entries = _entries_of(options)
    if (layout := entries.pop(_CACHE_LAYOUT, "BNSH")) != "BNSH":
        raise UnsupportedError(f'the entry "{_CACHE_LAYOUT}" is "{layout}", but Upflow takes caches only as "BNSH"')
    threads = entries.pop(_THREADS, "0")
    if not threads.isdecimal():
        raise InvalidArgumentError(f'the entry "{_THREADS}" is "{threads}", but takes a whole number')
    settings = Settings(
        threads=int(threads) or options.intra_op_num_threads,
        optimize=int(options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL,
        fallback=not _flag(entries, _NO_FALLBACK, False),
        keeps_memory=_flag(entries, _ARENA, options.enable_cpu_mem_arena),
        external_data_dir=entries.pop(_DATA_FOLDER, ""),
        overrides=options._overrides if isinstance(options, SessionOptions) else Overrides(),
    )
    for message in _unmet(options, entries):
        warnings.warn(message, stacklevel=3)
    return settings


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger "upflow" by ONNX Runtime's scale: 0 is verbose, 2 warning and 4 fatal."""
    LOGGER.setLevel(logging.DEBUG * (severity + 1))
