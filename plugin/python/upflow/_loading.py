"""The options of a load, in the native module's form, and compiling ahead of time."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from upflow import _hub
from upflow._custom_ops import CustomOp
from upflow._errors import InvalidModelError
from upflow._model_source import ModelSource
from upflow._options import Overrides
from upflow._runtime import Device, StrPath, as_device, handles_signals
from upflow._tensor import handle_of

if TYPE_CHECKING:
    from upflow._native import _LoadOptions

# From upflow.h.
_NO_FALLBACK, _NO_OPTIMIZE, _ALL_OUTPUTS, _ALLOW_PRECOMPILED = 1, 2, 4, 8


def used_by(source: ModelSource, overrides: Overrides) -> Overrides:
    """Without the initializers that are meant for other models."""
    if not overrides.optional_names:
        return overrides
    from upflow import _onnx_writer  # Few programs need it, or the modules that it imports.

    try:
        unused = overrides.optional_names - _onnx_writer.initializer_names(source)
    except (InvalidModelError, OSError, RecursionError):  # It has another format, or a fault that the load will name.
        return overrides
    used = {name: value for name, value in overrides.initializers.items() if name not in unused}
    return replace(overrides, initializers=used)


def load_options(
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
    seed: int | None = None,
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
        0 if seed is None else (2 * seed + 1) % (1 << 64),  # Never 0, which is none.
        overrides.cancellation,
        handles_signals(),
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
    target: str = "",
    fixed_extents: Mapping[str, int] | None = None,
    initializers: Mapping[str, Any] | None = None,
) -> None:
    """Writes one file with the model and its kernels. Named *.upflow, it loads like a model, with no compiler.

    `target` is one of the CPU's, which this machine need not be able to run. The file keeps `fixed_extents`, by the
    names of the inputs' axes, and `initializers`, which replace the model's.
    """
    opened = as_device("cpu" if target and device == "auto" else device)
    options = load_options(
        opened,
        fallback=fallback,
        optimize=optimize,
        extra_outputs=extra_outputs,
        external_data_dir=external_data_dir,
        custom_ops=custom_ops,
        overrides=Overrides(initializers=dict(initializers or {}), extents_by_name=dict(fixed_extents or {})),
    )
    opened._handle.compile(os.fsencode(_hub.local_path(path)), os.fsencode(out_path), target, options)
