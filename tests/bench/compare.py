#!/usr/bin/env python3
"""Time Upflow beside ONNX Runtime and OpenVINO, as ratios from one run.

Usage: compare.py --upflow PATH [--measure latency|warm|cold|memory] [--mean X] [--each X] FOLDER...

Each engine gets its own process and two threads, in alternating rounds, and keeps its best round, since
a shared machine only ever slows one down. A workload's ratio is the better peer's figure over Upflow's,
so above 1 means that Upflow wins. Wrong outputs score 0. Needs numpy, onnx, onnxruntime and openvino.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from check_cases import check, find_cases

THREADS = 2
PEERS = ("onnxruntime", "openvino")
Feeds = dict[str, Any]


def open_onnxruntime(module: Any, model: Path, feeds: Feeds, cache: str) -> Callable[[], object]:
    options = module.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = module.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def open_openvino(module: Any, model: Path, feeds: Feeds, cache: str) -> Callable[[], object]:
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
        "CACHE_DIR": cache,
    }
    request = module.Core().compile_model(str(model), "CPU", config).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)


def resident_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def time_peer(peer: str, case: Path, cache: str, seconds: float) -> dict[str, float]:
    """Report what `upflow bench --json` reports. Python and the imports count neither as time nor as memory."""
    tensors = (onnx.load_tensor(path) for path in (case / "test_data_set_0").glob("input_*.pb"))
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}
    module = __import__(peer)
    baseline = resident_mb("VmRSS")
    start = time.perf_counter()
    run = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}[peer](module, case / "model.onnx", feeds, cache)
    run()
    first_result = time.perf_counter() - start
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return {
        "first_result_ms": first_result * 1e3,
        "median_ms": statistics.median(times) * 1e3,
        "peak_rss_mb": resident_mb("VmHWM") - baseline,
    }


def sample(engine: str, upflow: str, case: Path, cache: str, seconds: float) -> dict[str, float]:
    if engine == "upflow":
        command = [
            upflow,
            "bench",
            str(case / "model.onnx"),
            "--inputs",
            str(case / "test_data_set_0"),
            "--device",
            "cpu",
            "--threads",
            str(THREADS),
            "--cache-dir",
            cache,
            "--seconds",
            str(seconds),
            "--json",
        ]
    else:
        command = [sys.executable, __file__, "--peer", engine, str(case), cache, str(seconds)]
    quiet = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}  # Both peers' telemetry stays off.
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=quiet).stdout)


def measure(case: Path, options: argparse.Namespace) -> dict[str, float]:
    field = {"latency": "median_ms", "memory": "peak_rss_mb"}.get(options.measure, "first_result_ms")
    seconds = 0.7 if options.measure == "latency" else 0.0
    samples: dict[str, list[float]] = {engine: [] for engine in ("upflow", *options.peers)}
    with tempfile.TemporaryDirectory() as caches:
        for engine in samples:
            sample(engine, options.upflow, case, f"{caches}/{engine}", 0.0)
        for turn in range(options.rounds):
            for engine, figures in samples.items():
                cache = f"{caches}/{engine}{turn if options.measure == 'cold' else ''}"
                figures.append(sample(engine, options.upflow, case, cache, seconds)[field])
    return {engine: min(figures) for engine, figures in samples.items()}


def main() -> int:
    if sys.argv[1:2] == ["--peer"]:
        print(json.dumps(time_peer(sys.argv[2], Path(sys.argv[3]), sys.argv[4], float(sys.argv[5]))))
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upflow", required=True)
    parser.add_argument("--measure", choices=["latency", "warm", "cold", "memory"], default="latency")
    parser.add_argument("--peers", type=lambda names: names.split(","), default=PEERS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--mean", type=float, default=0.0, help="least geometric mean of the ratios")
    parser.add_argument("--each", type=float, default=0.0, help="least ratio on any one workload")
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    ratios = []
    for case in find_cases(options.folders):
        if fault := check(options.upflow, case, ["--device", "cpu"], scaled=True):
            print(f"{case.name:18} {fault}")
            ratios.append(0.0)
            continue
        best = measure(case, options)
        ratios.append(min(best[peer] for peer in options.peers) / best["upflow"])
        row = "  ".join(f"{engine} {figure:8.2f}" for engine, figure in best.items())
        print(f"{case.name:18} {row}  ratio {ratios[-1]:.2f}", flush=True)
    if not ratios:
        sys.exit("no workloads found")
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0.0
    print(f"{options.measure}: geometric mean {mean:.2f}, worst {min(ratios):.2f}, over {len(ratios)} workloads")
    return 0 if mean > 0 and mean >= options.mean and min(ratios) >= options.each else 1


if __name__ == "__main__":
    sys.exit(main())
