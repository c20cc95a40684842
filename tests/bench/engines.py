"""Times one workload on one engine, in a process of its own with two threads."""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from check_cases import read_tensors, relative_error

THREADS = 2
BUILD = Path(os.environ.get("UPFLOW_BUILD_DIR") or Path(__file__).resolve().parents[2] / "build")
Feeds = dict[str, Any]
Run = Callable[[], Any]


def session_of(module: Any, model: Path) -> Any:
    """ONNX Runtime's calls, which are Upflow's too."""
    options = module.SessionOptions()
    options.intra_op_num_threads = THREADS
    return module.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def open_session(module: Any, model: Path, feeds: Feeds, cache: str) -> Run:
    return partial(session_of(module, model).run, None, feeds)


def open_openvino(precision: str, module: Any, model: Path, feeds: Feeds, cache: str) -> Run:
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": precision,
        "CACHE_DIR": cache,
    }
    request = module.Core().compile_model(str(model), "CPU", config).create_infer_request()
    return partial(request.infer, feeds, share_inputs=True, share_outputs=True)


# The flags of the command line, which calls the C API.
FROM_C = {"upflow": (), "upflow-bf16": ("--option", "precision=bf16")}
FROM_PYTHON: dict[str, tuple[str, Callable[[Any, Path, Feeds, str], Run]]] = {
    "upflow-python": ("upflow", open_session),
    "onnxruntime": ("onnxruntime", open_session),
    "openvino": ("openvino", partial(open_openvino, "f32")),
    "openvino-bf16": ("openvino", partial(open_openvino, "bf16")),
}


def resident_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def largest_error(outputs: Any, case: Path) -> float:
    expected = read_tensors(case / "test_data_set_0", "output").values()
    return max(relative_error(outputs[index], each) for index, each in enumerate(expected))


def time_from_python(engine: str, case: Path, cache: str, seconds: float) -> dict[str, float]:
    """What `upflow bench --json` reports, and the error. Python and the imports count neither as time nor as memory."""
    feeds = read_tensors(case / "test_data_set_0", "input")
    name, open_model = FROM_PYTHON[engine]
    module = importlib.import_module(name)
    baseline = resident_mb("VmRSS")
    start = time.perf_counter()
    run = open_model(module, case / "model.onnx", feeds, cache)
    run()
    first_result = time.perf_counter() - start
    times: list[float] = []
    spent = 0.0
    while len(times) < 5 or spent < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return {
        "first_result_ms": first_result * 1e3,
        "median_ms": statistics.median(times) * 1e3,
        "peak_rss_mb": resident_mb("VmHWM") - baseline,
        "error": largest_error(run(), case),
    }


def report_of(command: list[object], cache: str) -> Any:
    """The JSON that a command prints. The peers' telemetry stays off."""
    settings = {"ORT_DISABLE_TELEMETRY": "1", "CI": "true", "PYTHONPATH": str(BUILD / "python")}
    environment = os.environ | settings | {"UPFLOW_CACHE_DIR": cache}
    return json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True, env=environment).stdout)


def flags_of(engine: str, case: Path) -> list[object]:
    inputs = case / "test_data_set_0"
    return [case / "model.onnx", "--inputs", inputs, "--device", "cpu", "--threads", THREADS, *FROM_C[engine]]


def sample(engine: str, case: Path, cache: str, seconds: float) -> dict[str, float]:
    if engine in FROM_C:
        return report_of(
            [BUILD / "bin/upflow", "bench", *flags_of(engine, case), "--seconds", seconds, "--json"], cache
        )
    return report_of([sys.executable, __file__, engine, case, cache, seconds], cache)


if __name__ == "__main__":
    print(json.dumps(time_from_python(sys.argv[1], Path(sys.argv[2]), sys.argv[3], float(sys.argv[4]))))
