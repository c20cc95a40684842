#!/usr/bin/env python3
"""Upflow's benchmarks, each a ratio from one run. Above 1, Upflow or its mechanism wins.

The two sides alternate and each keeps its best round, since a shared machine only ever slows one down.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent), str(HERE.parent / "models")]

import compare  # noqa: E402
import workloads  # noqa: E402
from check_cases import find_cases  # noqa: E402
from command_line import BUILD, Upflow, execute  # noqa: E402

ROUNDS = 5
THREADS = ("--threads", compare.THREADS)
upflow = Upflow()
Side = tuple[str, Callable[[], float]]


def race(title: str, unit: str, baseline: Side, ours: Side, target: float = 0, count: int = ROUNDS) -> bool:
    rounds = [(baseline[1](), ours[1]()) for _ in range(count)]
    slow, fast = map(min, zip(*rounds))
    verdict = f" (target {target}{'' if slow / fast >= target else ', MISSED'})" if target else ""
    print(
        f"{title}: {baseline[0]} {slow:.4g} {unit}, {ours[0]} {fast:.4g} {unit}: {slow / fast:.2f}x{verdict}",
        flush=True,
    )
    return slow / fast >= target


def microbench(*arguments: object) -> Callable[[], float]:
    return lambda: float(execute(BUILD / "test-bin/upflow-microbench", *arguments).stdout)


def bench(field: str, model: Path, *flags: object) -> Callable[[], float]:
    return lambda: upflow.json("bench", model, *flags)[field]


def build(scratch: Path) -> bool:
    """The compile phase with one worker and with two."""
    model = workloads.workload("efficientnet_b0") / "model.onnx"
    compile_with = partial(bench, "build_ms", model, "--device", "cpu", "--cache-dir", "", "--seconds", 0, "--threads")
    sides = ("1 worker", compile_with(1)), ("2 workers", compile_with(2))
    # Two workers need both cores undisturbed at once, which takes more rounds to see.
    return race("compile efficientnet_b0", "ms", *sides, 1.7, count=5 * ROUNDS)


def tiny(scratch: Path) -> bool:
    """The cost of one run of three operators, through each runtime's C API."""
    package = find_spec("onnxruntime")
    if package is None or package.origin is None:
        sys.exit("onnxruntime is not installed")
    library = next(Path(package.origin).parent.glob("capi/libonnxruntime.so*"))
    model = workloads.three_ops(scratch)
    theirs, ours = microbench("onnxruntime", model, library), microbench("run", model)
    return race("three-op model", "us", ("ONNX Runtime", theirs), ("Upflow", ours), 2)


def eager(scratch: Path) -> bool:
    """A cached Mul of 1,024 floats by a scalar, against the same call from Python to PyTorch."""
    import torch

    timer = timeit.Timer("mul(x, s)", globals={"mul": torch.mul, "x": torch.ones(1024), "s": torch.tensor(0.25)})
    calls = 100_000
    theirs = ("PyTorch", lambda: timer.timeit(calls) / calls * 1e6)
    return race("eager Mul", "us", theirs, ("Upflow", microbench("eager")), 1)


def pipeline(scratch: Path) -> bool:
    """Overlapped against serial infer, resize and launch, when every run has a new shape."""
    model = workloads.deep_and_narrow(scratch)
    for device in ("cpu", "ascend-emu"):
        serial, pipelined = ((mode, microbench("shapes", model, device, mode)) for mode in ("serial", "pipelined"))
        race(f"new shapes on {device}", "us", serial, pipelined)
    return True


def towers(scratch: Path) -> bool:
    """Independent kernel graphs at once against one after another."""
    model = workloads.two_towers(scratch)
    shapes = ("--shape", "text/input_ids=1,16", "--shape", "text/attention_mask=1,16")
    for title, placement in (("cpu", ()), ("cpu and ascend-emu", ("--place", "text/=ascend-emu"))):
        flags = ("--device", "cpu", *THREADS, *placement)
        graphs = len(upflow.json("inspect", model, *flags)["kernel_graphs"])
        latency = partial(bench, "median_ms", model, *flags, *shapes, "--seconds", 0.5)
        race(
            f"two towers on {title}, {graphs} kernel graphs",
            "ms",
            ("serial", latency("--serial-graphs")),
            ("concurrent", latency()),
        )
    return True


def against_peers(measure: str, scratch: Path) -> bool:
    folders = [str(workloads.workload(name)) for name in workloads.STANDARD]
    command = [sys.executable, str(HERE / "compare.py"), "--upflow", str(upflow.path), "--measure", measure]
    return subprocess.run([*command, *folders]).returncode == 0


def published(scratch: Path) -> bool:
    """The latency of each model that tests/models has made. None in float32 may be under half as fast."""
    import catalog

    def latency(engine: str, folder: Path) -> Callable[[], float]:
        return lambda: compare.sample(engine, str(upflow.path), folder, str(scratch), 0.5)["median_ms"]

    met = [
        race(
            folder.name,
            "ms",
            ("ONNX Runtime", latency("onnxruntime", folder)),
            ("Upflow", latency("upflow", folder)),
            0 if folder.name in catalog.NARROW_TOLERANCES else 0.5,
        )
        for folder in find_cases([catalog.MODELS_DIR])
    ]
    return bool(met) and all(met)


BENCHMARKS: dict[str, Callable[[Path], bool]] = {
    **{function.__name__: function for function in (build, tiny, eager, pipeline, towers)},
    **{measure: partial(against_peers, measure) for measure in ("latency", "warm", "cold", "memory")},
}
ON_REQUEST = {"published": published}


def main() -> int:
    known = BENCHMARKS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(known)} (default: all but the last)")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark {', '.join(unknown)}; there are {', '.join(known)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(UPFLOW_CACHE_DIR=f"{scratch}/cache", ORT_DISABLE_TELEMETRY="1")
        missed = [name for name in names if not known[name](Path(scratch))]
    if missed:
        print(f"missed the target: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
