"""ONNX Runtime's session options, and what they mean here. Its own object is read in the same way.

What only tunes ONNX Runtime passes quietly. What changes a result or a placement is honoured or refused. A warning
names the rest: files that will not be written, limits that will not hold, and names that nobody knows.
"""

import contextlib
import enum
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from upflow import _native, _providers
from upflow._errors import InvalidArgumentError, NotFoundError, UnsupportedError, warn
from upflow._ort_devices import OrtEpDevice

_NO_FALLBACK = "session.disable_cpu_ep_fallback"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_THREADS = "session.intra_op_num_threads"
_ARENA = "session.enable_cpu_mem_arena"
_CACHE_LAYOUT = "session.gqa_value_layout"
_SAVED_FORMAT = "session.save_model_format"
_SAVED_DATA = "session.optimized_model_external_initializers_file_name"
_SAVED_DATA_FROM = "session.optimized_model_external_initializers_min_size_in_bytes"
_READ_ENTRIES = (
    *(_NO_FALLBACK, DATA_FOLDER, _THREADS, _ARENA, _CACHE_LAYOUT),
    *(_SAVED_FORMAT, _SAVED_DATA, _SAVED_DATA_FROM),
)
# These tune ONNX Runtime's own rewrites, kernels, threads and checks, or permit a less exact result.
_TUNING_PREFIXES = (
    *("ep.", "mlas.", "optimization.", "session.qdq", "session.use_", "session.log_", "session.moe"),
    *("session.disable_prepacking", "session.disable_quant_qdq", "session.disable_double_qdq", "session.disable_aot"),
    *("session.disable_qdq", "session.enable_quant_qdq", "session.x64quantprecision", "session.enable_dq_"),
    *("session.intra_op.", "session.inter_op", "session.force_spinning_stop", "session.dynamic_block_base"),
    *("session.graph_optimizations_loop_level", "session.load_model_format", "session.enable_mem_pattern"),
    *("session.strict_", "session.allow_released_opsets_only", "session.prepack."),
    *("session.execution_mode", "session.external_data_loader.", "session.kernel_dispatch_policy"),
    *("session.record_ep_graph_assignment_info", "session.enable_saved_runtime_optimizations"),
    *("session.save_external_prepacked", "session.fail_on_suboptimal", "session.enable_moe_"),
)
# These send single nodes to providers.
_PLACING_ENTRIES = (
    *("session.layer_assignment_settings", "session.name_based_layer_assignment"),
    *("session.node_partition_config_file", "session.resource_cuda_partitioning_settings"),
)
# Limits, modes and files that Upflow lacks.
_UNMET_ENTRIES = (
    *("session.intra_op_thread_affinities", "session.disable_model_compile", "session.max_shape_override"),
    *("session.function_expansion_node_limit", "session.function_expansion_byte_limit", "ep.context_enable"),
    *("optimization.constant_folding_max_output_size_in_bytes", "session.graph_optimization_level"),
    *("session.enable_profiling", "session.optimized_model_filepath", "session.set_denormal_as_zero"),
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


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass
class _ProcessOptions:
    seed: int | None = None
    threads: int = 0


PROCESS = _ProcessOptions()


@dataclass
class Overrides:
    initializers: dict[str, Any] = field(default_factory=dict)
    optional_names: set[str] = field(default_factory=set)  # Of the initializers that a model need not have.
    extents_by_name: dict[str, int] = field(default_factory=dict)
    extents_by_denotation: dict[str, int] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    providers: _providers.Listed = field(default_factory=list)
    cancellation: _native.Flag = field(default_factory=_native.Flag, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy's loads are its own to cancel."""
        return {name: value for name, value in vars(self).items() if name != "cancellation"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, cancellation=_native.Flag())


@dataclass(eq=False)
class SessionOptions:
    """ONNX Runtime's attributes. Those that only tune its own scheduling have no effect."""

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
    profile_file_prefix: str = "onnxruntime_profile_"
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
        """Replaces a weight by an array, a Tensor or an OrtValue, which is read when a session is made.

        A model need not have it, so that several can share these options.
        """
        self._replace_initializer(name, value)
        self._overrides.optional_names.add(name)

    def _replace_initializer(self, name: str, value: Any) -> None:
        if name in self._overrides.initializers:
            raise InvalidArgumentError(f'the initializer "{name}" has been added already')
        self._overrides.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """As add_initializer(), but the model must have these weights. The files that it names need not exist."""
        if len(names) != len(values):
            raise InvalidArgumentError(f"there are {len(names)} names, but {len(values)} values")
        for name, value in zip(names, values):
            self._replace_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._overrides.extents_by_name[name] = operator.index(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        self._overrides.extents_by_denotation[denotation] = operator.index(extent)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """The contents of all the files that the model names for its external data."""
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidArgumentError(f"there are {len(names)} names, {len(buffers)} buffers, {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths):
            self._overrides.files[name] = bytes(buffer)[:length]

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """For a session that is given no providers."""
        self._overrides.providers += _providers.listed([name], [options])

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        if not devices:
            raise InvalidArgumentError("add_provider_for_devices needs a device from get_ep_devices()")
        index = devices[0].device.device_id
        self.add_provider(devices[0].ep_name, {"device_id": str(index), **options} if index else options)

    def has_providers(self) -> bool:
        return bool(self._overrides.providers)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Every policy but those for the CPU and a GPU prefers an NPU, as a session without providers does."""
        policies = OrtExecutionProviderDevicePolicy
        if policy in (policies.DEFAULT, policies.PREFER_CPU, policies.PREFER_GPU):
            self.add_provider(_providers.CPU, {})

    def set_provider_selection_policy_delegate(self, delegate: object) -> NoReturn:
        raise UnsupportedError("Upflow has no set_provider_selection_policy_delegate: give the session its providers")

    def set_load_cancellation_flag(self, is_cancelled: bool) -> None:
        """From any thread. It also stops the loads that have begun with these options."""
        self._overrides.cancellation.set(bool(is_cancelled))

    def register_custom_ops_library(self, path: object) -> NoReturn:
        raise UnsupportedError(
            f"register_custom_ops_library: Upflow cannot load {path}, which is built for ONNX Runtime; "
            "give the session custom_ops, or use the execution provider"
        )


class SavedModel(NamedTuple):
    path: str
    data_name: str  # Of the file for weights of at least `least_bytes`; empty if they stay in the model.
    least_bytes: int
    is_ort_format: bool
    # For ONNX Runtime, where that writes the file.
    level: int
    entries: dict[str, str]


class Settings(NamedTuple):
    threads: int
    optimize: bool
    fallback: bool
    keeps_memory: bool
    external_data_dir: str
    saved_model: SavedModel | None
    overrides: Overrides


def _entries_of(options: Any) -> dict[str, str]:
    if isinstance(options, SessionOptions):
        return {key: str(value) for key, value in options._entries.items()}
    entries = {}
    # ONNX Runtime's object cannot list its entries.
    for key in (*_READ_ENTRIES, *_PLACING_ENTRIES, *_UNMET_ENTRIES):
        with contextlib.suppress(RuntimeError):
            entries[key] = options.get_session_config_entry(key)
    return entries


def _unmet(options: Any, entries: dict[str, str]) -> Iterator[str]:
    for key, value in entries.items():
        if value not in ("", "0") if key in _UNMET_ENTRIES else not key.startswith(_TUNING_PREFIXES):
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


def _count(entries: dict[str, str], key: str, default: int) -> int:
    value = entries.pop(key, str(default))
    if not value.removeprefix("-").isdecimal():
        raise InvalidArgumentError(f'the entry "{key}" is "{value}", but takes a whole number')
    return int(value)


def _saved_model(options: Any, entries: dict[str, str]) -> SavedModel | None:
    path = os.fspath(options.optimized_model_filepath)
    passed_on = {key: value for key, value in entries.items() if key != "session.load_model_format"}
    data_name, least_bytes = entries.pop(_SAVED_DATA, ""), _count(entries, _SAVED_DATA_FROM, 1024)
    file_format = entries.pop(_SAVED_FORMAT, "") or ("ORT" if path.lower().endswith(".ort") else "ONNX")
    if file_format not in ("ONNX", "ORT"):
        raise InvalidArgumentError(f'the entry "{_SAVED_FORMAT}" is "{file_format}", but takes "ONNX" or "ORT"')
    level = int(options.graph_optimization_level)
    return SavedModel(path, data_name, least_bytes, file_format == "ORT", level, passed_on) if path else None


def settings_of(options: Any) -> Settings:
    if not hasattr(options, "get_session_config_entry"):
        raise TypeError(f"sess_options must be a SessionOptions, not {type(options).__name__}")
    entries = _entries_of(options)
    if (layout := entries.pop(_CACHE_LAYOUT, "BNSH")) != "BNSH":
        raise UnsupportedError(f'the entry "{_CACHE_LAYOUT}" is "{layout}", but Upflow takes caches only as "BNSH"')
    for key in _PLACING_ENTRIES:
        if entries.pop(key, ""):
            raise UnsupportedError(f'Upflow cannot follow the entry "{key}"; a session\'s placements= does that')
    threads = _count(entries, _THREADS, 0) or options.intra_op_num_threads
    settings = Settings(
        threads=max(0, threads if options.use_per_session_threads else PROCESS.threads or threads),
        optimize=int(options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL,
        fallback=not _flag(entries, _NO_FALLBACK, False),
        keeps_memory=_flag(entries, _ARENA, options.enable_cpu_mem_arena),
        external_data_dir=entries.pop(DATA_FOLDER, ""),
        saved_model=_saved_model(options, entries),
        overrides=options._overrides if isinstance(options, SessionOptions) else Overrides(),
    )
    for message in _unmet(options, entries):
        warn(message)
    return settings
