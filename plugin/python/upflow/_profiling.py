"""A session's `enable_profiling`: the kernels of its runs, in the Chrome trace format that ONNX Runtime writes."""

import datetime
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from upflow import _providers

_MOST_EVENTS = 1_000_000  # As in ONNX Runtime: a profile that nobody ends must not take all memory.


class Profile:
    def __init__(self, file_prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.perf_counter_ns()
        self._pid = os.getpid()
        self._path = f"{file_prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def now_us(self) -> int:
        return (time.perf_counter_ns() - self._origin) // 1000

    def add_span(self, name: str, start_us: int) -> None:
        """Something that the session began at `start_us`, and has just finished."""
        self._add("Session", name, start_us, self.now_us() - start_us, {})

    def add_run(self, start_us: int, report: bytes) -> None:
        for kernel in json.loads(report):
            facts = {key: kernel[key] for key in ("recipe", "device", "flops", "bytes")}
            facts |= {"op_name": kernel["ops"], "provider": _providers.serving(kernel["device"])[0]}
            name = f"{kernel['node']}_kernel_time"
            self._add("Node", name, start_us + round(kernel["start_us"]), round(kernel["duration_us"]), facts)
        self.add_span("model_run", start_us)

    def write(self) -> str:
        """Returns the file's name."""
        if os.getpid() != self._pid:  # A forked child leaves its parent's file alone.
            self._path = f"{self._path.removesuffix('.json')}_{os.getpid()}.json"
        Path(self._path).write_text("[\n" + ",\n".join(map(json.dumps, self._events)) + "\n]\n")
        self._events.clear()
        return self._path

    def _add(self, category: str, name: str, start_us: int, duration_us: int, facts: dict[str, Any]) -> None:
        if len(self._events) < _MOST_EVENTS:
            event = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id(), "dur": duration_us}
            self._events.append(event | {"ts": start_us, "ph": "X", "name": name, "args": facts})
