"""Opens ONNX Runtime sessions on Upflow's execution provider."""

from functools import cache
from typing import Any

import onnxruntime
from command_line import BUILD

LIBRARY = BUILD / "lib/libupflow_onnxruntime.so"
NAME = "UpflowExecutionProvider"


@cache
def devices() -> list[Any]:
    assert LIBRARY.exists(), "run `make onnxruntime`, or configure with -DUPFLOW_BUILD_ONNXRUNTIME=ON"
    onnxruntime.register_execution_provider_library("upflow", str(LIBRARY))
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]


def session(model: str | bytes, settings: Any = None, alone: bool = True, **options: str) -> Any:
    """`alone` makes ONNX Runtime refuse the model unless Upflow takes every node."""
    settings = settings or onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(alone)))
    settings.add_provider_for_devices(devices(), options)
    return onnxruntime.InferenceSession(model, settings, enable_fallback=False)
