#!/usr/bin/env python3
"""Upflow's benchmarks, each a ratio from one run. Above 1, Upflow or its mechanism wins.

The two sides alternate and each keeps its best round, since a shared machine only ever slows one down.
"""

import argparse
import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent), str(HERE.parent / "models")]

import engines  # noqa: E402
import generation  # noqa: E402
import peers  # noqa: E402
import variants  # noqa: E402
import workloads  # noqa: E402
from check_cases import read_tensors, relative_error  # noqa: E402
from command_line import BUILD, Upflow, execute  # noqa: E402
from scaling import scaling  # noqa: E402

ROUNDS = int(os.environ.get("UPFLOW_BENCH_ROUNDS") or 5)
THREADS = ("--threads", engines.THREADS)
upflow = Upflow()
Side = tuple[str, Callable[[], float]]


def race(title: str, unit: str, baseline: Side, ours: Side, target: float, count: int = ROUNDS) -> bool:
    rounds = [(baseline[1](), ours[1]()) for _ in range(count)]
    slow, fast = map(min, zip(*rounds))
    verdict = f" (target {target}{'' if slow / fast >= target else ', MISSED'})"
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
    """The compile phase with one worker and with two, of a model whose kernels do not ship compiled."""
    model = workloads.workload("vit_small_qdq") / "model.onnx"
    compile_with = partial(bench, "build_ms", model, "--device", "cpu", "--cache-dir", "", "--seconds", 0, "--threads")
    sides = ("1 worker", compile_with(1)), ("2 workers", compile_with(2))
    # Two workers need both cores undisturbed at once, which takes more rounds to see.
    return race("compile vit_small_qdq", "ms", *sides, 1.7, count=5 * ROUNDS)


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
    met = []
    for device, target in (("cpu", 1), ("ascend-emu", 1.1)):
        serial, pipelined = ((mode, microbench("shapes", model, device, mode)) for mode in ("serial", "pipelined"))
        met.append(race(f"new shapes on {device}", "us", serial, pipelined, target))
    return all(met)


def towers(scratch: Path) -> bool:
    """Independent kernel graphs at once against one after another."""
    model = workloads.two_towers(scratch)
    shapes = ("--shape", "text/input_ids=1,16", "--shape", "text/attention_mask=1,16")
    met = []
    for title, placement, target in (("cpu", (), 1), ("cpu and ascend-emu", ("--place", "text/=ascend-emu"), 1.05)):
        flags = ("--device", "cpu", *THREADS, *placement)
        graphs = len(upflow.json("inspect", model, *flags)["kernel_graphs"])
        latency = partial(bench, "median_ms", model, *flags, *shapes, "--seconds", 0.5)
        sides = ("serial", latency("--serial-graphs")), ("concurrent", latency())
        met.append(race(f"two towers on {title}, {graphs} kernel graphs", "ms", *sides, target))
    return all(met)


def concurrent(scratch: Path) -> bool:
    """The throughput of one model that two of the host's threads run at once, against that of runs in turn."""
    met = []
    for name in ("mobilenet_v2", "minilm_128", "resnet50"):
        callers = partial(microbench, "callers", workloads.workload(name) / "model.onnx")
        met.append(race(f"{name}, for each run", "us", ("in turn", callers(1)), ("two at once", callers(2)), 1))
    return all(met)


def idle(scratch: Path) -> bool:
    """The processor time that a runtime takes while it holds a model that has run."""
    most_us = 100  # Going to sleep and waking up takes the measuring thread some.
    used_us = microbench("idle", workloads.workload("mobilenet_v2") / "model.onnx")()
    print(
        f"idle for 2 s: {used_us:.0f} us of processor time (target {most_us}{'' if used_us <= most_us else ', MISSED'})"
    )
    return used_us <= most_us


def latency_of(engine: str, folder: Path, scratch: Path) -> Callable[[], float]:
    return lambda: engines.sample(engine, folder, str(scratch), 0.5)["median_ms"]


def error_of(variant: variants.Variant, folder: Path, scratch: Path) -> float:
    """The largest over the outputs."""
    import onnxruntime

    model, data, outputs = folder / "model.onnx", folder / "test_data_set_0", scratch / folder.name
    upflow("run", model, "--inputs", data, "--outputs", outputs, "--device", "cpu", "--no-fallback")
    right = list(read_tensors(data, "output").values())
    if variant.runs_on_onnxruntime:
        right = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(
            None, read_tensors(data, "input")
        )
    return max(relative_error(*pair) for pair in zip(read_tensors(outputs, "output").values(), right, strict=True))


def weights(scratch: Path) -> bool:
    """Each variant of a workload must beat our own float32, and ONNX Runtime on the same file."""
    name, met = "gpt2_decode", True
    for variant in variants.VARIANTS:
        folder = variant.of(name)
        error = error_of(variant, folder, scratch)
        sides = {"float32": ("upflow", workloads.workload(name)), "Upflow": ("upflow", folder)}
        if variant.runs_on_onnxruntime:
            sides["ONNX Runtime"] = ("onnxruntime", folder)
        rounds = [[latency_of(*side, scratch)() for side in sides.values()] for _ in range(ROUNDS)]
        best = dict(zip(sides, map(min, zip(*rounds))))
        ours = best.pop("Upflow")
        others = ", ".join(f"{side} {time:.4g} ms ({time / ours:.2f}x)" for side, time in best.items())
        is_slow = min(best.values()) < ours
        faults = ", WRONG" * (not error <= variant.largest_error) + ", MISSED" * is_slow
        print(f"{name} in {variant.name}: {ours:.4g} ms, against {others}; error {error:.1e}{faults}", flush=True)
        met &= not faults
    return met


def against_peers(suite: str, scratch: Path) -> bool:
    if suite == "bf16" and "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        print("bf16: not measured, since this processor has no instructions for it")
        return True
    return peers.report(suite, upflow, ROUNDS)


def published(scratch: Path) -> bool:
    """The latency of each model of tests/models, on its first data set."""
    import catalog

    met = []
    for folder in map(catalog.case, (name for name in catalog.MAKERS if name != "minilm_float16")):
        theirs, ours = (latency_of(engine, folder, scratch) for engine in ("onnxruntime", "upflow"))
        met.append(race(folder.name, "ms", ("ONNX Runtime", theirs), ("Upflow", ours), 1.1))
    return all(met)


BENCHMARKS: dict[str, Callable[[Path], bool]] = {
    **{suite: partial(against_peers, suite) for suite in peers.SUITES},
    "generation": lambda scratch: generation.report(ROUNDS),
    "weights": weights,
    **{each.__name__: each for each in (published, build, tiny, eager, pipeline, towers, concurrent, idle, scaling)},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)} (default: all)")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(UPFLOW_CACHE_DIR=f"{scratch}/cache", ORT_DISABLE_TELEMETRY="1")
        missed = [name for name in names if not BENCHMARKS[name](Path(scratch))]
    if missed:
        print(f"missed the target: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
