"""A loaded model, with the methods of ONNX Runtime's session."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from upflow import _arrays, _dtypes, _futures, _metadata, _native, _options
from upflow._errors import Error, InvalidArgumentError, UnsupportedError
from upflow._metadata import ModelMetadata
from upflow._options import Providers, SessionOptions
from upflow._runtime import BuildStats, Device, StrPath, as_device, shared_runtime
from upflow._tensor import Tensor, from_dlpack, handle_of

if TYPE_CHECKING:
    from upflow._native import _LoadOptions, _RunArguments

Names: TypeAlias = Iterable[str] | None
Feed: TypeAlias = Mapping[str, Any]

# From upflow.h.
_NO_FALLBACK, _NO_OPTIMIZE, _ALL_OUTPUTS, _ALLOW_PRECOMPILED = 1, 2, 4, 8
_KEEP_ON_DEVICE, _PROFILE = 1, 2
_KIND_SPELLINGS = ("tensor({})", "seq(tensor({}))", "optional(tensor({}))", "optional(seq(tensor({})))")
_SEQUENCE = 1  # A bit of the kind.


@dataclass(frozen=True)
class NodeArg:
    """An input or output. Each extent of `shape` is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class _Port(NamedTuple):
    name: str
    kind: int
    number: int
    shape: list[int | str]
    has_default: bool

    def node_arg(self) -> NodeArg:
        spelling = _KIND_SPELLINGS[self.kind].format(_dtypes.onnx_name(self.number))
        extents = [] if self.kind & _SEQUENCE else self.shape
        return NodeArg(self.name, spelling, [None if extent == "" else extent for extent in extents])

    def handle(self, value: Any) -> _native.Tensor | None:
        if value is None:
            return None
        try:
            if self.kind & _SEQUENCE and isinstance(value, list | tuple):
                return _native.sequence(self.number, [handle_of(item, self.number) for item in value])
            return handle_of(value, self.number)
        except Error as error:
            raise type(error)(f'input "{self.name}": {error}') from None


def _load_options(
    device: Device,
    *,
    fallback: bool,
    optimize: bool,
    all_outputs: bool = False,
    allow_precompiled: bool = False,
    extra_outputs: Iterable[str],
    external_data_dir: StrPath | None,
    placements: Mapping[str, Device | str] | None = None,
) -> "_LoadOptions":
    if isinstance(extra_outputs, str):
        raise TypeError(f'extra_outputs must be a list, such as ["{extra_outputs}"]')
    flags = (not fallback) * _NO_FALLBACK | (not optimize) * _NO_OPTIMIZE
    flags |= bool(all_outputs) * _ALL_OUTPUTS | bool(allow_precompiled) * _ALLOW_PRECOMPILED
    rules = [(prefix, as_device(place, device.runtime)._handle) for prefix, place in (placements or {}).items()]
    return flags, os.fsencode(external_data_dir or ""), list(extra_outputs), rules


def compile(
    path: StrPath,
    out_path: StrPath,
    *,
    device: Device | str = "auto",
    fallback: bool = True,
    optimize: bool = True,
    extra_outputs: Iterable[str] = (),
    external_data_dir: StrPath | None = None,
) -> None:
    """Writes one file with the model and its kernels. Named *.upflow, it loads like a model, with no compiler."""
    opened = as_device(device)
    options = _load_options(
        opened, fallback=fallback, optimize=optimize, extra_outputs=extra_outputs, external_data_dir=external_data_dir
    )
    opened._handle.compile(os.fsencode(path), os.fsencode(out_path), options)


class InferenceSession:
    """Loads and builds a model from a path, its bytes, or an `onnx.ModelProto`. Any number of threads may run it.

    The positional arguments are ONNX Runtime's. Of the others, `device` takes the place of `providers`, and
    `extra_outputs` names intermediate tensors to offer as outputs.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        device: Device | str | None = None,
        fallback: bool = True,
        optimize: bool = True,
        extra_outputs: Iterable[str] = (),
        all_outputs: bool = False,
        external_data_dir: StrPath | None = None,
        placements: Mapping[str, Device | str] | None = None,
        allow_precompiled: bool = False,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        if hasattr(path_or_bytes, "SerializeToString"):
            path_or_bytes = path_or_bytes.SerializeToString()
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        if not is_path and not isinstance(path_or_bytes, bytes | bytearray | memoryview):
            raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(path_or_bytes).__name__}")
        source = os.fsencode(path_or_bytes) if is_path else bytes(path_or_bytes)

        self._options = SessionOptions() if sess_options is None else sess_options
        settings = _options.settings_of(self._options)
        if isinstance(device, Device):
            self.device = device
        elif device is None and providers:
            self.device = _options.device_for(providers, provider_options, shared_runtime(settings.threads))
        else:
            self.device = as_device("auto" if device is None else device, shared_runtime(settings.threads))

        options = _load_options(
            self.device,
            fallback=fallback and settings.fallback,
            optimize=optimize and settings.optimize,
            all_outputs=all_outputs,
            allow_precompiled=allow_precompiled,
            extra_outputs=extra_outputs,
            external_data_dir=external_data_dir or settings.external_data_dir,
            placements=placements,
        )
        self._model = self.device._handle.load(source, is_path, options)
        # A file is read again only on request. Bytes are not kept.
        self._metadata = os.path.abspath(os.fsdecode(source)) if is_path else _metadata.parse(source)
        self._inputs = [_Port(*port) for port in self._model.ports(True)]
        self._outputs = [_Port(*port) for port in self._model.ports(False)]
        self._input_names = frozenset(port.name for port in self._inputs)
        self._output_indices = {port.name: index for index, port in enumerate(self._outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._outputs]

    def get_providers(self) -> list[str]:
        is_npu = self.device.name.startswith("ascend")
        return [_options.ASCEND_PROVIDER, _options.CPU_PROVIDER] if is_npu else [_options.CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        if isinstance(self._metadata, str):
            self._metadata = _metadata.read(self._metadata)
        if self._metadata is None:
            raise UnsupportedError("only a model that was loaded from ONNX's format has metadata")
        return self._metadata

    def run(self, output_names: Names, input_feed: Feed, run_options: Any = None) -> list[Any]:
        """The named outputs, or all: an array for a tensor, a list for a sequence, None for an empty optional."""
        wanted = self._indices(output_names)
        return _as_arrays(self._model.run(self._arguments(input_feed, run_options), _handles_signals()), wanted)

    def run_on_device(
        self, output_names: Names, input_feed: Feed, run_options: Any = None, *, out: Feed | None = None
    ) -> list[Any]:
        """As run(), but returns Tensors that stay where they were computed.

        `out` maps outputs' names to dense Tensors or arrays of exactly their type and shape, which are written.
        """
        wanted = self._indices(output_names)
        buffers = self._buffers(out) if out else []
        handles = self._model.run(
            self._arguments(input_feed, run_options, _KEEP_ON_DEVICE, buffers), _handles_signals()
        )
        return [self._as_tensors(handles[index]) for index in wanted]

    def submit(self, output_names: Names, input_feed: Feed, run_options: Any = None) -> _futures.RunFuture:
        """Starts a run, and returns a future of run()'s result. The inputs must not change until it ends."""
        wanted = self._indices(output_names)
        arguments = self._arguments(input_feed, run_options)
        return _futures.submit(
            lambda pipe, ticket: self._model.start(arguments, pipe, ticket), lambda handles: _as_arrays(handles, wanted)
        )

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """ONNX Runtime's form of submit(): `callback` gets the outputs, `user_data`, and an error message or ""."""

        def report(future: Future[list[Any]]) -> None:
            if not future.cancelled():
                error = future.exception()
                callback([] if error else future.result(), user_data, str(error or ""))

        self.submit(output_names, input_feed, run_options).add_done_callback(report)

    def profile(self, input_feed: Feed, run_options: Any = None) -> list[dict[str, Any]]:
        """Runs once, and returns the timing of each kernel."""
        return json.loads(self._model.start(self._arguments(input_feed, run_options, _PROFILE), -1, 0).profile())

    def describe(self) -> dict[str, Any]:
        """The kernels, the device of each, and the reason for each fallback."""
        return json.loads(self._model.describe())

    def build_stats(self) -> BuildStats:
        return BuildStats(*self._model.build_stats())

    def __reduce__(self) -> Any:
        raise TypeError("a session cannot be pickled; pass the model's path, and load it in each process")

    def _indices(self, names: Names) -> Sequence[int]:
        if isinstance(names, str):
            raise TypeError(f'output_names must be a list, such as ["{names}"], or None')
        try:
            return [self._output_indices[name] for name in (() if names is None else names)] or range(
                len(self._outputs)
            )
        except KeyError as error:
            raise InvalidArgumentError(
                f'the model has no output "{error.args[0]}", only {_listed(self._outputs)}; '
                "to fetch an intermediate tensor, name it in the session's extra_outputs"
            ) from None

    def _arguments(
        self, feed: Feed, run_options: Any, flags: int = 0, buffers: Iterable[_native.Tensor | None] = ()
    ) -> "_RunArguments":
        if not hasattr(feed, "keys"):
            raise TypeError(f"input_feed must map the inputs' names to values, but is a {type(feed).__name__}")
        if not self._input_names.issuperset(feed.keys()):
            unknown = next(name for name in feed if name not in self._input_names)
            raise InvalidArgumentError(f'the model has no input "{unknown}", only {_listed(self._inputs)}')
        timeout, terminate = (0.0, None) if run_options is None else _options.limits_of(run_options)
        return [port.handle(feed.get(port.name)) for port in self._inputs], list(buffers), flags, timeout, terminate

    def _buffers(self, out: Feed) -> list[_native.Tensor | None]:
        buffers: list[_native.Tensor | None] = [None] * len(self._outputs)
        for index, (name, value) in zip(self._indices(out.keys()), out.items()):
            if isinstance(value, np.ndarray):
                is_usable = value.flags.writeable and _arrays.is_wrapped_in_place(value)
            else:
                value = from_dlpack(value)
                is_usable = value._is_writable
            if not is_usable:
                raise InvalidArgumentError(f'the buffer for "{name}" must be writable, dense and of a numeric type')
            buffers[index] = handle_of(value)
        return buffers

    def _as_tensors(self, handle: _native.Tensor | None) -> Tensor | list[Tensor] | None:
        if handle is None:
            return None
        value = Tensor(handle, self.device)
        return value.unpack() if value.is_sequence else value


def _handles_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _as_arrays(handles: list[_native.Tensor | None], wanted: Sequence[int]) -> list[Any]:
    return [None if (handle := handles[index]) is None else _arrays.unwrap(handle) for index in wanted]


def _listed(ports: list[_Port]) -> str:
    shown = 20
    return ", ".join(port.name for port in ports[:shown]) + (", ..." if len(ports) > shown else "") or "none"
