"""What a steady run costs on the Ascend emulator, as the emulator counts it."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from command_line import BUILD

import upflow

# The places in control.h's upflow_emu_counters of those that `upflow inspect` reports too.
COUNTERS = {"calls": 1, "replays": 2, "waits": 4, "bytes_to_device": 7, "bytes_to_host": 8, "bytes_on_device": 9}
CONVERSIONS = ("layouts", "casts", "of_weights")
RUNS_TO_SETTLE = 3


@dataclass
class SteadyRun:
    outputs: list[Any]
    counts: dict[str, int]
    plan: dict[str, Any]


def steady_run(model: Any, feeds: Mapping[str, Any], root: str, fallback: bool = False, **options: str) -> SteadyRun:
    control = ctypes.CDLL(str(BUILD / "lib/upflow/ascend-emu" / root / "lib64/libupflow_emulator_control.so"))
    control.upflow_emu_violations.restype = ctypes.c_char_p
    control.upflow_emu_restart_compiler()
    control.upflow_emu_reset()
    device = upflow.Device(f"ascend-emu:{root}", options, runtime=upflow.Runtime(cache_dir=""))
    session = upflow.InferenceSession(model, device=device, fallback=fallback)
    for _ in range(RUNS_TO_SETTLE):
        session.run(None, feeds)
    assert control.upflow_emu_violations() == b""
    control.upflow_emu_reset()
    outputs = session.run(None, feeds)
    counters, conversions = (ctypes.c_uint64 * 32)(), (ctypes.c_uint64 * len(CONVERSIONS))()
    control.upflow_emu_read_counters(counters)
    control.upflow_emu_read_conversions(conversions)
    counts = {name: counters[place] for name, place in COUNTERS.items()} | dict(zip(CONVERSIONS, conversions))
    return SteadyRun(outputs, counts, session.describe())
