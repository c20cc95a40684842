"""A loaded model, with the methods of ONNX Runtime's session."""

import json
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from upflow import _arrays, _futures, _native, _options, _providers
from upflow._custom_ops import CustomOp
from upflow._errors import InvalidArgumentError
from upflow._io_binding import IOBinding
from upflow._options import Overrides, SessionOptions
from upflow._ports import ModelMetadata, NodeArg, Port
from upflow._providers import ProviderOptions, Providers
from upflow._run_options import Limits, RunOptions, limits_of
from upflow._runtime import BuildStats, Device, StrPath, as_device
from upflow._tensor import Tensor, from_dlpack, handle_of

if TYPE_CHECKING:
    from upflow._native import _LoadOptions, _RunArguments

Names: TypeAlias = Iterable[str] | None
Feed: TypeAlias = Mapping[str, Any]
Handles: TypeAlias = list[_native.Tensor | None]

# From upflow.h.
_NO_FALLBACK, _NO_OPTIMIZE, _ALL_OUTPUTS, _ALLOW_PRECOMPILED = 1, 2, 4, 8
_KEEP_ON_DEVICE, _PROFILE = 1, 2

_NO_LIMITS = Limits()


def _load_options(
    device: Device,
    *,
    fallback: bool,
    optimize: bool,
    all_outputs: bool = False,
    allow_precompiled: bool = False,
    extra_outputs: Iterable[str],
    custom_ops: Iterable[CustomOp],
    external_data_dir: StrPath | None,
    placements: Mapping[str, Device | str] | None = None,
    overrides: Overrides | None = None,
) -> "_LoadOptions":
    if isinstance(extra_outputs, str):
        raise TypeError(f'extra_outputs must be a list, such as ["{extra_outputs}"]')
    flags = (not fallback) * _NO_FALLBACK | (not optimize) * _NO_OPTIMIZE
    flags |= bool(all_outputs) * _ALL_OUTPUTS | bool(allow_precompiled) * _ALLOW_PRECOMPILED
    rules = [(prefix, as_device(place, device.runtime)._handle) for prefix, place in (placements or {}).items()]
    overrides = overrides or Overrides()
    return (
        flags,
        os.fsencode(external_data_dir or ""),
        list(extra_outputs),
        rules,
        [(name, handle_of(value)) for name, value in overrides.initializers.items()],
        list(overrides.extents_by_name.items()),
        list(overrides.extents_by_denotation.items()),
        [op._create() for op in custom_ops],
    )


def compile(
    path: StrPath,
    out_path: StrPath,
    *,
    device: Device | str = "auto",
    fallback: bool = True,
    optimize: bool = True,
    extra_outputs: Iterable[str] = (),
    external_data_dir: StrPath | None = None,
    custom_ops: Iterable[CustomOp] = (),
) -> None:
    """Writes one file with the model and its kernels. Named *.upflow, it loads like a model, with no compiler."""
    opened = as_device(device)
    options = _load_options(
        opened,
        fallback=fallback,
        optimize=optimize,
        extra_outputs=extra_outputs,
        external_data_dir=external_data_dir,
        custom_ops=custom_ops,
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
        provider_options: ProviderOptions | None = None,
        *,
        device: Device | str | None = None,
        fallback: bool = True,
        optimize: bool = True,
        extra_outputs: Iterable[str] = (),
        all_outputs: bool = False,
        external_data_dir: StrPath | None = None,
        placements: Mapping[str, Device | str] | None = None,
        allow_precompiled: bool = False,
        custom_ops: Iterable[CustomOp] = (),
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
        if read_config_from_model or (
            read_config_from_model is None and os.getenv("ORT_LOAD_CONFIG_FROM_MODEL") == "1"
        ):
            warnings.warn("read_config_from_model has no effect; pass the settings in sess_options", stacklevel=2)
        listed = _providers.listed(providers, provider_options)
        if device is None and listed:
            self.device, self._provider_options = _providers.open_first(listed, settings.threads)
        else:
            self.device = _providers.open_named("auto" if device is None else device, listed, settings.threads)
            self._provider_options = {}
        self._keeps_memory = settings.keeps_memory

        options = _load_options(
            self.device,
            fallback=fallback and settings.fallback,
            optimize=optimize and settings.optimize,
            all_outputs=all_outputs,
            allow_precompiled=allow_precompiled,
            extra_outputs=extra_outputs,
            external_data_dir=external_data_dir or settings.external_data_dir,
            placements=placements,
            custom_ops=custom_ops,
            overrides=settings.overrides,
        )
        self._model = self.device._handle.load(source, is_path, options)
        self._inputs = [Port(*port) for port in self._model.ports(True)]
        self._outputs = [Port(*port) for port in self._model.ports(False)]
        self._input_indices = {port.name: index for index, port in enumerate(self._inputs)}
        self._native_inputs = {port.name: port.native(index, port.handle) for index, port in enumerate(self._inputs)}
        self._native_outputs = [port.native(index, port.value) for index, port in enumerate(self._outputs)]
        self._all_outputs = list(range(len(self._outputs)))
        self._output_indices = {port.name: index for index, port in enumerate(self._outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return [port.as_input() for port in self._inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.as_input() for port in self._inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [port.as_output() for port in self._outputs]

    def get_providers(self) -> list[str]:
        is_npu = self.device.name.startswith("ascend")
        return [_providers.ASCEND, _providers.CPU] if is_npu else [_providers.CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(self._provider_options.get(name, {})) for name in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**json.loads(self._model.metadata()))

    def run(self, output_names: Names, input_feed: Feed, run_options: Any = None) -> list[Any]:
        """The named outputs, or all: an array for a tensor, a list of arrays or dicts for a sequence, or None."""
        wanted = self._indices(output_names)
        if run_options is None and self._keeps_memory and type(input_feed) is dict:
            # In one native call, since each step in Python is a share of a small model's run.
            values = self._model.run_feed(
                input_feed, self._native_inputs, self._native_outputs, wanted, _handles_signals()
            )
            if values is not None:
                return values
        limits = self._limits(run_options)
        return self._values(self._model.run(self._arguments(input_feed, limits), _handles_signals()), wanted, limits)

    def run_on_device(
        self, output_names: Names, input_feed: Feed, run_options: Any = None, *, out: Feed | None = None
    ) -> list[Any]:
        """As run(), but returns Tensors that stay where they were computed.

        `out` maps outputs' names to dense Tensors or arrays of exactly their type and shape, which are written.
        One may also be an input, as a cache is that is updated in place.
        """
        wanted = self._indices(output_names)
        buffers = self._buffers(out) if out else []
        handles = self._run_on_device(self._input_handles(input_feed), buffers, self._limits(run_options))
        return [self._as_tensors(handles[index]) for index in wanted]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(self, run_options)

    def submit(self, output_names: Names, input_feed: Feed, run_options: Any = None) -> _futures.RunFuture:
        """Starts a run, and returns a future of run()'s result. The inputs must not change until it ends."""
        wanted = self._indices(output_names)
        limits = self._limits(run_options)
        arguments = self._arguments(input_feed, limits)
        return _futures.submit(
            lambda pipe, ticket: self._model.start(arguments, pipe, ticket),
            lambda handles: self._values(handles, wanted, limits),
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
        limits = self._limits(run_options)
        return json.loads(self._model.start(self._arguments(input_feed, limits, _PROFILE), -1, 0).profile())

    def describe(self) -> dict[str, Any]:
        """The kernels, the device of each, and the reason for each fallback."""
        return json.loads(self._model.describe())

    def build_stats(self) -> BuildStats:
        return BuildStats(*self._model.build_stats())

    def __reduce__(self) -> Any:
        raise TypeError("a session cannot be pickled; pass the model's path, and load it in each process")

    def _indices(self, names: Names) -> Sequence[int]:
        if names is None:
            return self._all_outputs
        if isinstance(names, str):
            raise TypeError(f'output_names must be a list, such as ["{names}"], or None')
        try:
            return [self._output_indices[name] for name in names] or self._all_outputs
        except KeyError as error:
            raise InvalidArgumentError(
                f'the model has no output "{error.args[0]}", only {_listed(self._outputs)}; '
                "to fetch an intermediate tensor, name it in the session's extra_outputs"
            ) from None

    def _limits(self, run_options: Any) -> Limits:
        if run_options is None:
            return _NO_LIMITS
        limits = limits_of(run_options)
        if not isinstance(run_options, RunOptions) and any(port.may_be_absent for port in self._inputs):
            warnings.warn(
                "ONNX Runtime's RunOptions does not show its LoRA adapters, so any such have no effect; "
                "feed their weights as inputs, and use upflow.RunOptions",
                stacklevel=3,
            )
        return limits

    def _after_run(self, limits: Limits) -> None:
        if not (self._keeps_memory and limits.keeps_memory):
            self.device.trim()

    def _values(self, handles: Handles, wanted: Sequence[int], limits: Limits) -> list[Any]:
        self._after_run(limits)
        return _native.outputs_of(handles, self._native_outputs, wanted)

    def _run_on_device(self, inputs: Handles, buffers: Handles, limits: Limits) -> Handles:
        arguments = inputs, buffers, _KEEP_ON_DEVICE, limits.timeout, limits.terminate
        handles = self._model.run(arguments, _handles_signals())
        self._after_run(limits)
        return handles

    def _arguments(self, feed: Feed, limits: Limits, flags: int = 0) -> "_RunArguments":
        return self._input_handles(feed), [], flags, limits.timeout, limits.terminate

    def _input_handles(self, feed: Feed) -> Handles:
        if not hasattr(feed, "keys"):
            raise TypeError(f"input_feed must map the inputs' names to values, but is a {type(feed).__name__}")
        handles: Handles = [None] * len(self._inputs)
        self._wrap_inputs(feed, handles)
        return handles

    def _wrap_inputs(self, feed: Feed, handles: Handles) -> None:
        for name, value in feed.items():
            index = self._input_indices.get(name)
            if index is None:
                raise InvalidArgumentError(f'the model has no input "{name}", only {_listed(self._inputs)}')
            handles[index] = self._inputs[index].handle(value)

    def _buffers(self, out: Feed) -> Handles:
        buffers: Handles = [None] * len(self._outputs)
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


def _listed(ports: list[Port]) -> str:
    shown = 20
    return ", ".join(port.name for port in ports[:shown]) + (", ..." if len(ports) > shown else "") or "none"
