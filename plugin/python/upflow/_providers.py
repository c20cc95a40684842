"""ONNX Runtime's providers and their options, as Upflow's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from upflow._errors import InvalidArgumentError, NotFoundError
from upflow._runtime import Device, as_device, shared_runtime

CPU, ASCEND = "CPUExecutionProvider", "CANNExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]
Options: TypeAlias = dict[str, str]

# From CANN's precision_mode to a `precision` that is at least as exact as the mode promises.
_PRECISIONS = {
    **dict.fromkeys(("must_keep_origin_dtype", "force_fp32", "allow_fp32_to_fp16", "allow_fp32_to_bf16"), "exact"),
    **dict.fromkeys(("force_fp16", "cube_fp16in_fp32out", "allow_mix_precision", "allow_mix_precision_fp16"), "fp16"),
    "allow_mix_precision_bf16": "hf32",
}
_NO_LIMIT = 1 << 63
# Options of ONNX Runtime's own allocator and of CANN's graph engine, neither of which runs here.
_UNUSED = (
    *("arena_extend_strategy", "enable_cann_graph", "enable_cann_subgraph", "dump_graphs", "dump_om_model"),
    *("op_select_impl_mode", "optypelist_for_implmode"),
)


def listed(providers: Providers | None, provider_options: ProviderOptions | None) -> list[tuple[str, Options]]:
    if isinstance(providers, str):
        raise InvalidArgumentError(f'providers must be a list, such as ["{providers}"]')
    pairs = [(provider, {}) if isinstance(provider, str) else provider for provider in providers or ()]
    if provider_options:
        if len(provider_options) != len(pairs):
            raise InvalidArgumentError(
                f"there are {len(pairs)} providers, but {len(provider_options)} provider_options"
            )
        pairs = [(name, {**own, **more}) for (name, own), more in zip(pairs, provider_options)]
    return [(name, {str(key): str(value) for key, value in options.items()}) for name, options in pairs]


def _warn(message: str, depth: int) -> None:
    """`depth` counts the calls from InferenceSession's constructor down to the one that warns."""
    warnings.warn(message, stacklevel=depth + 3)


def _number(options: Options, key: str) -> int | None:
    text = options.pop(key, None)
    if text is not None and not text.isdecimal():
        raise InvalidArgumentError(f'the option {key} is "{text}", but takes a whole number from 0')
    return None if text is None else int(text)


def _open_card(options: Options, threads: int) -> Device:
    """What is not ONNX Runtime's goes to the backend, which refuses what it does not know."""
    card, limit = _number(options, "device_id") or 0, _number(options, "npu_mem_limit")
    if limit == 0:
        raise InvalidArgumentError("the option npu_mem_limit is 0, which leaves room for nothing")
    if mode := options.pop("precision_mode", ""):
        if mode not in _PRECISIONS:
            raise InvalidArgumentError(f'the option precision_mode is "{mode}", but takes {", ".join(_PRECISIONS)}')
        if options.setdefault("precision", _PRECISIONS[mode]) != _PRECISIONS[mode]:
            raise InvalidArgumentError("the options precision_mode and precision disagree; give one of them")
    unused = [key for key in _UNUSED if options.pop(key, None) is not None]
    runtime = shared_runtime(threads, memory_limit=limit if limit is not None and limit < _NO_LIMIT else 0)
    device = as_device(f"ascend:{card}", runtime, options)
    if unused:
        _warn(f"these options of {ASCEND} have no effect: {', '.join(unused)}", depth=2)
    return device


def open_first(providers: list[tuple[str, Options]], threads: int) -> tuple[Device, dict[str, Options]]:
    """The first provider that this machine has, and its options. As in ONNX Runtime, the CPU comes last anyway."""
    for name, options in providers:
        if name == CPU:
            if options:
                _warn(f"these options of {CPU} have no effect: {', '.join(options)}", depth=1)
            break
        reason = f"Upflow has {ASCEND} and {CPU}, and other devices through device="
        if name == ASCEND:
            try:
                return _open_card(dict(options), threads), {name: options}
            except NotFoundError as error:
                reason = str(error)
        _warn(f"the provider {name} is skipped: {reason}", depth=1)
    return as_device("cpu", shared_runtime(threads)), {}


def open_named(device: Device | str, providers: list[tuple[str, Options]], threads: int) -> Device:
    """`device` takes the place of the providers."""
    if keys := [key for _, options in providers for key in options]:
        _warn(f"device= overrides the providers, so these options have no effect: {', '.join(keys)}", depth=1)
    if not isinstance(device, Device):
        return as_device(device, shared_runtime(threads))
    if threads not in (0, device.runtime._threads):
        _warn("intra_op_num_threads has no effect with a Device, which has the threads of its Runtime", depth=1)
    return device


def get_available_providers() -> list[str]:
    has_npu = any(kind["name"] == "ascend" and kind["available"] for kind in shared_runtime().devices())
    return [ASCEND, CPU] if has_npu else [CPU]


def get_device() -> str:
    """In ONNX Runtime's words, which tell CPU from GPU."""
    return "CPU"
