"""A loaded model, with the methods of ONNX Runtime's session."""

import json
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from upflow import _arrays, _futures, _model_source, _native, _options, _ort_devices, _providers
from upflow._custom_ops import CustomOp
from upflow._errors import InvalidArgumentError, warn
from upflow._io_binding import IOBinding
from upflow._loading import load_options, used_by
from upflow._model_source import ModelSource
from upflow._options import SessionOptions, Settings
from upflow._ort_devices import OrtDevice, OrtEpAssignedNode, OrtEpAssignedSubgraph, OrtEpDevice, OrtMemoryInfo
from upflow._ort_value import OrtValue
from upflow._ports import ModelMetadata, NodeArg, Port
from upflow._profiling import Profile
from upflow._providers import ProviderOptions, Providers
from upflow._run_options import Limits, RunOptions, limits_of
from upflow._runtime import BuildStats, Device, StrPath, card_index, handles_signals, logging_from
from upflow._tensor import Tensor, from_dlpack, handle_of

if TYPE_CHECKING:
    from upflow._native import _RunArguments

Names: TypeAlias = Iterable[str] | None
Feed: TypeAlias = Mapping[str, Any]
Handles: TypeAlias = list[_native.Tensor | None]

# From upflow.h.
_KEEP_ON_DEVICE, _PROFILE = 1, 2

_NO_LIMITS = Limits()
_TUNING_KEYWORDS = {"enable_fallback", "read_config_from_model"}
# What a session gets from a load, and so does not pickle.
_LOADED = {
    *("_providers", "_provider_options", "_keeps_memory", "_model", "_inputs", "_outputs", "_input_indices"),
    *("_native_inputs", "_native_outputs", "_all_outputs", "_output_indices"),
    *("_profile", "_profiling_start_time_ns", "_write_profile"),
}


@dataclass(frozen=True)
class _Request:
    """What a session was asked to load, so that it can again: for other providers, or in another process."""

    source: ModelSource
    options: Any
    providers: _providers.Listed
    device: Device | str | None
    fallback: bool
    optimize: bool
    keywords: dict[str, Any]  # The rest of load_options().
    disabled_optimizers: list[str]

    def load(self, device: Device, settings: Settings) -> _native.Model:
        overrides = used_by(self.source, settings.overrides)
        source = self.source._replace(data_folder=self.source.data_folder or settings.external_data_dir)
        with _model_source.with_files(source, overrides.files) as source:
            options = load_options(
                device,
                fallback=self.fallback and settings.fallback,
                optimize=self.optimize and settings.optimize,
                external_data_dir=source.data_folder,
                overrides=overrides,
                seed=_options.PROCESS.seed,
                **self.keywords,
            )
            with logging_from(self.options.log_severity_level):
                model = device._handle.load(source.content, source.is_path, options)
            if settings.saved_model:
                from upflow import _saving  # Few programs need it, or the modules that it imports.

                _saving.save(source, overrides, settings.saved_model, self.disabled_optimizers)
        return model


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
        disabled_optimizers: Iterable[str] | None = None,
        **others: object,
    ) -> None:
        source = ModelSource.of(path_or_bytes)._replace(data_folder=os.fspath(external_data_dir or ""))
        # ONNX Runtime ignores the keywords that it does not know, and libraries pass their own on to it.
        if unknown := sorted(others.keys() - _TUNING_KEYWORDS):
            warn(f"a session has no such keywords, so they have no effect: {', '.join(unknown)}")
        keywords = {
            "extra_outputs": extra_outputs if isinstance(extra_outputs, str) else list(extra_outputs),
            "all_outputs": all_outputs,
            "placements": placements,
            "allow_precompiled": allow_precompiled,
            "custom_ops": list(custom_ops),
        }
        options = SessionOptions() if sess_options is None else sess_options
        listed = _providers.listed(providers, provider_options)
        self._load(
            _Request(source, options, listed, device, fallback, optimize, keywords, list(disabled_optimizers or ()))
        )
        # ONNX Runtime's private attributes, which libraries read.
        self._model_path = os.fsdecode(source.content) if source.is_path else None
        self._model_bytes = None if source.is_path else source.content

    def _load(self, request: _Request) -> None:
        """Leaves the session as it was if it fails."""
        settings = _options.settings_of(request.options)
        profile = Profile(request.options.profile_file_prefix) if request.options.enable_profiling else None
        providers = request.providers or settings.overrides.providers
        device = _providers.open_device(request.device, providers, settings.threads)
        model = request.load(device, settings)
        device = device._running(model)

        self._request = replace(request, source=request.source.absolute())
        self._device = self.device = device
        self._providers = _providers.serving(device.name)
        given = dict(providers) if request.device is None else {}
        self._provider_options = {name: given.get(name, {}) for name in self._providers}
        self._keeps_memory = settings.keeps_memory
        self._model = model
        self._inputs = [Port(*port) for port in model.ports(True)]
        self._outputs = [Port(*port) for port in model.ports(False)]
        self._input_indices = {port.name: index for index, port in enumerate(self._inputs)}
        self._native_inputs = {port.name: port.native(index, port.handle) for index, port in enumerate(self._inputs)}
        self._native_outputs = [port.native(index, port.value) for index, port in enumerate(self._outputs)]
        self._all_outputs = list(range(len(self._outputs)))
        self._output_indices = {port.name: index for index, port in enumerate(self._outputs)}
        self._profile = profile
        self._profiling_start_time_ns = profile.start_ns if profile else 0
        self._write_profile = weakref.finalize(self, profile.write) if profile else None
        if profile:
            profile.add_span("session_initialization", 0)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again, for these providers. No run may be in progress."""
        self._load(replace(self._request, providers=_providers.listed(providers, provider_options), device=None))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled session is its arguments, and loads the model again."""
        return {name: value for name, value in vars(self).items() if name not in _LOADED and value is not self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._load(state["_request"])
        vars(self).update(state)

    def get_inputs(self) -> list[NodeArg]:
        return [port.as_input() for port in self._inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.as_input() for port in self._inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [port.as_output() for port in self._outputs]

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def get_session_options(self) -> Any:
        return self._request.options

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**json.loads(self._model.metadata()))

    # More of ONNX Runtime's private attributes.
    _sess_options = property(get_session_options)
    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)
    _model_meta = property(get_modelmeta)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [self._ep_device()] * len(self.get_inputs())

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self._ep_device().memory_info(_ort_devices.OrtDeviceMemoryType.DEFAULT)] * len(self.get_inputs())

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self._ep_device().memory_info(_ort_devices.OrtDeviceMemoryType.DEFAULT)] * len(self._outputs)

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        return [
            OrtEpAssignedSubgraph(
                _providers.serving(graph["device"])[0],
                tuple(OrtEpAssignedNode(kernel["node"], kernel["ops"]) for kernel in graph["kernels"]),
            )
            for graph in self.describe()["kernel_graphs"]
        ]

    def get_tuning_results(self) -> list[Any]:
        return []

    def _concerns_only_onnx_runtime(self, *arguments: object, **keywords: object) -> None:
        """Upflow tunes itself, and never repeats a failed run on another device."""

    disable_fallback = enable_fallback = release_captured_graph = _concerns_only_onnx_runtime
    set_tuning_results = set_ep_dynamic_options = _concerns_only_onnx_runtime
    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def run(self, output_names: Names, input_feed: Feed, run_options: Any = None) -> list[Any]:
        """The named outputs, or all: an array for a tensor, a list of arrays or dicts for a sequence, or None."""
        wanted = self._indices(output_names)
        if run_options is None and self._keeps_memory and self._profile is None and type(input_feed) is dict:
            # In one native call, since each step in Python is a share of a small model's run.
            values = self._model.run_feed(
                input_feed, self._native_inputs, self._native_outputs, wanted, handles_signals()
            )
            if values is not None:
                return values
        limits = self._limits(run_options)
        return self._values(self._execute(self._arguments(input_feed, limits)), wanted, limits)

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

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Mapping[str, OrtValue], run_options: Any = None
    ) -> list[OrtValue]:
        """As run(), but from and to OrtValues. The outputs are in host memory."""
        wanted = self._indices(output_names)
        limits = self._limits(run_options)
        feed = {name: value if value.has_value() else None for name, value in input_dict_ort_values.items()}
        handles = self._execute(self._arguments(feed, limits))
        self._after_run(limits)
        return [self._as_ort_value(index, handles[index], is_on_host=True) for index in wanted]

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Writes the outputs into the values of `fetches`, or if that is empty, fills it with new ones."""
        binding = IOBinding(self)
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for index, name in enumerate(fetch_names):
            if fetches:
                binding.bind_ortvalue_output(name, fetches[index])
            else:
                binding.bind_output(name, fetch_devices[index]._kind if fetch_devices else _ort_devices.HOST)
        binding._run(self, run_options)
        fetches[:] = binding.get_outputs()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(self, run_options)

    def submit(self, output_names: Names, input_feed: Feed, run_options: Any = None) -> _futures.RunFuture:
        """Starts a run, and returns a future of run()'s result. The inputs must not change until it ends."""
        wanted = self._indices(output_names)
        limits = self._limits(run_options)
        model, profile = self._model, self._profile
        arguments = self._arguments(input_feed, limits, _PROFILE if profile else 0)
        start_us = profile.now_us() if profile else 0

        def convert(run: _native.Run) -> list[Any]:
            if profile:
                profile.add_run(start_us, run.profile())
            return self._values(run.outputs(), wanted, limits)

        return _futures.submit(lambda pipe, ticket: model.start(arguments, pipe, ticket), convert)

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

    def end_profiling(self) -> str:
        """Writes what `enable_profiling` has gathered, and returns the file's name, or "" if there is none."""
        self._profile = None
        return (self._write_profile and self._write_profile()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def describe(self) -> dict[str, Any]:
        """The kernels, the device of each, and the reason for each fallback."""
        return json.loads(self._model.describe())

    def build_stats(self) -> BuildStats:
        return BuildStats(*self._model.build_stats())

    def _ep_device(self) -> OrtEpDevice:
        return _ort_devices.ep_device(self._providers[0], card_index(self._device.name))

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
            warn(
                "ONNX Runtime's RunOptions does not show its LoRA adapters, so any such have no effect; "
                "use upflow.RunOptions and upflow.LoraAdapter"
            )
        return limits

    def _after_run(self, limits: Limits) -> None:
        if not (self._keeps_memory and limits.keeps_memory):
            self._device.trim()

    def _values(self, handles: Handles, wanted: Sequence[int], limits: Limits) -> list[Any]:
        self._after_run(limits)
        return _native.outputs_of(handles, self._native_outputs, wanted)

    def _execute(self, arguments: "_RunArguments") -> Handles:
        profile = self._profile
        if profile is None:
            return self._model.run(arguments, handles_signals())
        inputs, buffers, flags, timeout, terminate = arguments
        start_us = profile.now_us()
        run = self._model.start((inputs, buffers, flags | _PROFILE, timeout, terminate), -1, 0)
        profile.add_run(start_us, run.profile())
        return run.outputs()

    def _run_on_device(self, inputs: Handles, buffers: Handles, limits: Limits) -> Handles:
        handles = self._execute(
            (self._adapted(inputs, limits), buffers, _KEEP_ON_DEVICE, limits.timeout, limits.terminate)
        )
        self._after_run(limits)
        return handles

    def _arguments(self, feed: Feed, limits: Limits, flags: int = 0) -> "_RunArguments":
        return self._adapted(self._input_handles(feed), limits), [], flags, limits.timeout, limits.terminate

    def _adapted(self, inputs: Handles, limits: Limits) -> Handles:
        """With the weights of the active adapters."""
        for weights in limits.adapters:
            for name in weights:
                if name in self._input_indices and inputs[self._input_indices[name]] is not None:
                    raise InvalidArgumentError(
                        f'an active adapter has "{name}", but so has the feed or another adapter'
                    )
            inputs = inputs.copy()
            self._wrap_inputs(weights, inputs)
        return inputs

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
        value = Tensor(handle, self._device)
        return value.unpack() if value.is_sequence else value

    def _as_ort_value(self, index: int, handle: _native.Tensor | None, is_on_host: bool) -> OrtValue:
        if handle is None or self._outputs[index].is_sparse:
            return OrtValue(self._outputs[index].value(handle))
        value = Tensor(handle, self._device)
        is_to_move = is_on_host and value.device != "host" and not value.is_sequence
        return OrtValue(value.to(None) if is_to_move else value)


def _listed(ports: list[Port]) -> str:
    shown = 20
    return ", ".join(port.name for port in ports[:shown]) + (", ..." if len(ports) > shown else "") or "none"
