"""ONNX Runtime's providers and their options, as Upflow's devices."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from upflow import _environment
from upflow._errors import Error, InvalidArgumentError, NotFoundError, warn
from upflow._runtime import Device, as_device, shared_runtime

CPU, ASCEND = "CPUExecutionProvider", "CANNExecutionProvider"
# ONNX Runtime's own package lists it first, so programs name it, though it computes nothing.
_AZURE = "AzureExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]
Options: TypeAlias = dict[str, str]
Listed: TypeAlias = list[tuple[str, Options]]

# From CANN's precision_mode to a `precision` that is at least as exact as the mode promises.
_PRECISIONS = {
    **dict.fromkeys(("must_keep_origin_dtype", "force_fp32", "allow_fp32_to_fp16", "allow_fp32_to_bf16"), "exact"),
    **dict.fromkeys(("force_fp16", "cube_fp16in_fp32out", "allow_mix_precision", "allow_mix_precision_fp16"), "fp16"),
    "allow_mix_precision_bf16": "hf32",
}
_NO_LIMIT = 1 << 63
# Options of ONNX Runtime's own allocator and of CANN's graph engine, neither of which runs here.
_TUNING = (
    *("arena_extend_strategy", "enable_cann_graph", "enable_cann_subgraph"),
    *("op_select_impl_mode", "optypelist_for_implmode"),
)
_DUMPS = ("dump_graphs", "dump_om_model")


def listed(providers: Providers | None, provider_options: ProviderOptions | None) -> Listed:
    if isinstance(providers, str):
        raise InvalidArgumentError(f'providers must be a list, such as ["{providers}"]')
    pairs = [(provider, {}) if isinstance(provider, str) else provider for provider in providers or ()]
    if pairs and provider_options:
        if len(provider_options) != len(pairs):
            raise InvalidArgumentError(
                f"there are {len(pairs)} providers, but {len(provider_options)} provider_options"
            )
        pairs = [(name, {**own, **more}) for (name, own), more in zip(pairs, provider_options)]
    return [(name, {str(key): str(value) for key, value in options.items()}) for name, options in pairs]


def is_card(device_name: str) -> bool:
    return device_name.startswith("ascend")


def serving(device_name: str) -> list[str]:
    return [ASCEND, CPU] if is_card(device_name) else [CPU]


def _number(options: Options, key: str) -> int | None:
    text = options.pop(key, None)
    if text is not None and not text.isdecimal():
        raise InvalidArgumentError(f'the option {key} is "{text}", but takes a whole number from 0')
    return None if text is None else int(text)


def _open_card(name: str, options: Options, threads: int) -> Device:
    """What is not ONNX Runtime's goes to the backend, which refuses what it does not know."""
    options = {key: value for key, value in options.items() if key not in _TUNING}
    card, limit = _number(options, "device_id") or 0, _number(options, "npu_mem_limit")
    if limit == 0:
        raise InvalidArgumentError("the option npu_mem_limit is 0, which leaves room for nothing")
    if mode := options.pop("precision_mode", ""):
        if mode not in _PRECISIONS:
            raise InvalidArgumentError(f'the option precision_mode is "{mode}", but takes {", ".join(_PRECISIONS)}')
        if options.setdefault("precision", _PRECISIONS[mode]) != _PRECISIONS[mode]:
            raise InvalidArgumentError("the options precision_mode and precision disagree; give one of them")
    dumps = [key for key in _DUMPS if options.pop(key, "0").lower() not in ("0", "false")]
    runtime = shared_runtime(threads, memory_limit=limit if limit is not None and limit < _NO_LIMIT else 0)
    device = as_device(f"ascend:{card}" if name == "ascend" else name, runtime, options | _environment.options())
    if dumps:
        warn(f"these options of {ASCEND} write no files here: {', '.join(dumps)}")
    return device


def _open_first(providers: Listed, threads: int) -> Device:
    """The first provider that this machine has. As in ONNX Runtime, the CPU comes last anyway."""
    for name, options in providers:
        if name == CPU:
            break
        reason = f"Upflow has {ASCEND} and {CPU}, and other devices through device= or UPFLOW_DEVICE"
        if name == ASCEND:
            try:
                return _open_card("ascend", options, threads)
            except NotFoundError as error:
                reason = str(error)
        if name != _AZURE:
            warn(f"the provider {name} is skipped: {reason}")
    return as_device("cpu", shared_runtime(threads), _environment.options())


def open_device(device: Device | str | None, providers: Listed, threads: int) -> Device:
    """`device` goes before UPFLOW_DEVICE, and that before the providers."""
    if device is None:
        chosen = _environment.device()
        with _environment.named_in_errors():
            if is_card(chosen):
                return _open_card(chosen, dict(providers).get(ASCEND, {}), threads)
            if providers and not chosen:
                return _open_first(providers, threads)
            return as_device("auto", shared_runtime(threads))
    if keys := [key for name, options in providers if name != CPU for key in options]:
        warn(f"device= overrides the providers, so these options have no effect: {', '.join(keys)}")
    if not isinstance(device, Device):
        return as_device(device, shared_runtime(threads))
    if threads not in (0, device.runtime._threads):
        warn("intra_op_num_threads has no effect with a Device, which has the threads of its Runtime")
    return device


def get_available_providers() -> list[str]:
    if is_card(_environment.device()):
        return [ASCEND, CPU]
    try:
        return serving(as_device("ascend").name)
    except Error:
        return [CPU]


def get_all_providers() -> list[str]:
    return [ASCEND, CPU]


def get_device() -> str:
    """In ONNX Runtime's words, which tell CPU from GPU."""
    return "CPU"
