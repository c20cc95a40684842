"""A root of the emulator as a device, with what it counts."""

import ctypes

import numpy as np
import onnx
from command_line import BUILD
from numpy.typing import NDArray

import upflow

COUNTERS = ("calls", "launches", "replays", "compiles", "waits", "allocations", "pinned", "to_device", "to_host")


def model(graph: str, **weights: NDArray[np.generic]) -> onnx.ModelProto:
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]> g {graph}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return parsed


class Card:
    def __init__(self, root: str, **options: str) -> None:
        self.device = upflow.Device(f"ascend-emu:{root}", options)
        self.control = ctypes.CDLL(str(BUILD / f"lib/upflow/ascend-emu/{root}/lib64/libupflow_emulator_control.so"))
        self.control.upflow_emu_violations.restype = ctypes.c_char_p
        self.reset()

    def load(self, proto: onnx.ModelProto) -> upflow.InferenceSession:
        return upflow.InferenceSession(proto, device=self.device, fallback=False)

    def reset(self) -> None:
        """Also ends the refusals."""
        self.control.upflow_emu_reset()

    def refuse(self, function: str, code: int = 161002) -> None:
        self.control.upflow_emu_refuse(function.encode(), code)

    def counts(self) -> dict[str, int]:
        assert self.control.upflow_emu_violations() == b""
        self.control.upflow_emu_read_counters(counters := (ctypes.c_uint64 * 64)())
        return dict(zip(COUNTERS, counters))

    def calls_of(self, function: str) -> int:
        return int(self.control.upflow_emu_calls_of(function.encode()))
