"""ONNX Runtime's side of `upflow compare`, which holds a copy of this file. Its argument is the path of a job."""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

LEAST_RUNS = 5


def resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def read(value: Any) -> Any:
    if isinstance(value, list):
        return [read(item) for item in value]
    array = np.load(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def write(value: Any, keys: list[Any] | None, stem: str) -> Any:
    """Gives the path of a tensor, or a list of those. Maps become the rows of one tensor, as in Upflow."""
    if value is None:
        return None
    if keys:
        value = np.array([[row[key] for key in keys] for row in value], np.float32).reshape(-1, len(keys))
    if isinstance(value, list):
        return [write(item, None, f"{stem}_{index}") for index, item in enumerate(value)]
    np.save(stem + ".npy", value.astype(str) if value.dtype == object else value)
    return stem + ".npy"


def differ(one: Any, other: Any) -> bool:
    """Beyond rounding, which ONNX Runtime's threads may change from run to run."""
    if not isinstance(one, np.ndarray) or one.dtype == object:
        return False
    if one.shape != other.shape or one.dtype.kind != "f":
        return not np.array_equal(one, other)
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    return not np.allclose(one, other, rtol=0, atol=1e-4 * largest, equal_nan=True)


def measure(job: dict[str, Any]) -> dict[str, Any]:
    # Python and NumPy are no part of ONNX Runtime, so their memory does not count. Nor does the time of any import.
    baseline_mb = resident_mb("VmRSS")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    feed = {name: read(value) for name, value in job["inputs"].items()}
    names = [output["name"] for output in job["outputs"]]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    options.log_severity_level = 4  # Errors also come as exceptions.

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])
    session.run(names, feed)
    first_result_ms = (time.perf_counter() - start) * 1e3

    times_ms: list[float] = []
    end = time.perf_counter() + job["seconds"]
    while len(times_ms) < LEAST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        session.run(names, feed)
        times_ms.append((time.perf_counter() - start) * 1e3)
    peak_rss_mb = resident_mb("VmHWM") - baseline_mb

    results = zip(job["outputs"], session.run(names, feed), session.run(names, feed))
    return {
        "version": onnxruntime.__version__,
        "first_result_ms": first_result_ms,
        "times_ms": times_ms,
        "peak_rss_mb": peak_rss_mb,
        "outputs": [
            {"value": write(one, output["keys"], output["file"]), "is_random": differ(one, other)}
            for output, one, other in results
        ],
    }


if __name__ == "__main__":
    try:
        print(json.dumps(measure(json.loads(Path(sys.argv[1]).read_bytes()))))
    except Exception as error:
        print("ONNX Runtime cannot run the model:", *str(error).split())
        sys.exit(1)
