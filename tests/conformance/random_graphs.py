#!/usr/bin/env python3
"""Compare a device, optimised, with the unoptimised reference backend on seeded random graphs.

Usage: random_graphs.py --upflow build/bin/upflow --count 10000 --keep failures [-- TEST_FLAGS...]

The flags go to `upflow test`; the default is `--device cpu`. A kept graph is a case folder for that command.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import onnx
from onnx import numpy_helper
from random_graphs_builder import DATA_SETS, Builder, Value
from random_graphs_patterns import PATTERNS

GRAPHS_PER_PROCESS = 50


def write_graph(seed: int, folder: Path) -> list[Value]:
    """Writes a model and its inputs in ONNX's test layout, and returns its outputs."""
    builder = Builder(seed)
    for _ in range(builder.between(2, 5)):
        while not builder.attempt(builder.one_of(*PATTERNS)):
            pass
    model, outputs = builder.finish()
    for data_set in range(DATA_SETS):
        inputs = folder / f"test_data_set_{data_set}"
        inputs.mkdir(parents=True)
        for index, value in enumerate(builder.inputs):
            assert value.data
            onnx.save_tensor(numpy_helper.from_array(value.data[data_set], value.name), inputs / f"input_{index}.pb")
    onnx.save(model, folder / "model.onnx")
    return outputs


def write_expected(upflow: Path, folder: Path, outputs: list[Value]) -> str | None:
    """Runs the reference backend, whose shapes must be those that ONNX inferred. Returns what went wrong."""
    data_sets = [folder / f"test_data_set_{i}" for i in range(DATA_SETS)]
    command: list[str | Path] = [upflow, "run", folder / "model.onnx", "--device", "reference", "--no-optimize"]
    for data_set in data_sets:
        command += ["--inputs", data_set, "--outputs", data_set]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return f"reference: exit {done.returncode}: {done.stderr.strip()}"
    for number, data_set in enumerate(data_sets):
        for index, output in enumerate(outputs):
            dims = list(onnx.load_tensor(data_set / f"output_{index}.pb").dims)
            if dims != output.dims(number):
                return f"reference: data set {number}: {output.name} is {dims}, but ONNX infers {output.dims(number)}"
    return None


def run_cases(upflow: Path, cases: list[Path], flags: Sequence[str]) -> dict[Path, str]:
    if not cases:
        return {}
    done = subprocess.run([upflow, "test", *cases, *flags, "--json"], capture_output=True, text=True)
    if done.returncode in (0, 1) and done.stdout:
        verdicts = (case for case in json.loads(done.stdout) if case["status"] != "pass")
        return {cases[0].with_name(case["name"]): f"{case['status']}: {case['detail']}" for case in verdicts}
    if len(cases) == 1:
        return {cases[0]: f"exit {done.returncode}: {done.stderr.strip()[-300:]}"}
    # The process died, so find out on which.
    half = len(cases) // 2
    return run_cases(upflow, cases[:half], flags) | run_cases(upflow, cases[half:], flags)


def find_differences(upflow: Path, flags: Sequence[str], keep: Path | None, seeds: range) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        cases = [Path(scratch, f"seed_{seed}") for seed in seeds]
        faults = {
            case: fault
            for seed, case in zip(seeds, cases)
            if (fault := write_expected(upflow, case, write_graph(seed, case)))
        }
        # The tolerance for single operators is too tight where large numbers cancel. That for models, 0.1% of the
        # largest value, is too tight where all values are rounding errors. A graph must meet one of the two.
        suspects = run_cases(upflow, [case for case in cases if case not in faults], flags)
        inexact = [case for case, fault in suspects.items() if fault.startswith("wrong")]
        faults |= {case: fault for case, fault in suspects.items() if case not in inexact}
        faults |= run_cases(upflow, inexact, [*flags, "--scaled"])
        if keep:
            for case in faults:
                shutil.copytree(case, keep / case.name, dirs_exist_ok=True)
        return [f"{case.name}: {fault}" for case, fault in faults.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--upflow", type=Path, required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep", type=Path, help="a folder for the graphs that differ")
    parser.add_argument("flags", nargs="*", default=["--device", "cpu"])
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    batches = [seeds[start : start + GRAPHS_PER_PROCESS] for start in range(0, len(seeds), GRAPHS_PER_PROCESS)]
    differing = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for faults in pool.map(partial(find_differences, options.upflow, options.flags, options.keep), batches):
            differing += len(faults)
            for fault in faults:
                print(fault, flush=True)
    print(f"{differing} of {len(seeds)} graphs differ")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
