#!/usr/bin/env python3
"""Run ONNX test-layout cases through `upflow run` and judge the outputs independently.

Usage: check_cases.py --upflow PATH [--at-least N] [--scaled] FOLDER... [-- RUN_FLAGS...]

A FOLDER is one case, or holds cases. A case with a file `max_error` is judged by its relative error alone.
Needs numpy and onnx.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

RELATIVE, ABSOLUTE = 1e-3, 1e-5
# Two units in the last place: the expected files round intermediates that a fused kernel need not.
RELATIVE_BY_TYPE = {"float16": 2.0**-9, "bfloat16": 2.0**-6}
READERS: dict[str, tuple[Any, Any]] = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read(path: Path, declared: onnx.TypeProto) -> Any:
    message, convert = READERS[declared.WhichOneof("value") or "tensor_type"]
    return convert(message.FromString(path.read_bytes()))


def read_tensors(data: Path, prefix: str) -> dict[str, Any]:
    """The inputs or outputs of a data set, by name and in order."""
    tensors = (onnx.load_tensor(data / f"{prefix}_{i}.pb") for i in range(len(list(data.glob(f"{prefix}_*.pb")))))
    return {tensor.name: numpy_helper.to_array(tensor).copy() for tensor in tensors}


def relative_error(got: Any, expected: Any) -> float:
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def excess(got: Any, expected: Any, max_error: float) -> str | None:
    error = relative_error(got, expected) if got.shape == expected.shape else np.inf
    return None if error <= max_error else f"relative error {error:.3g}, allowed {max_error:.3g}"


def difference(got: Any, expected: Any, scaled: bool) -> str | None:
    """Say how two values differ. `scaled` widens the absolute bound to 0.1% of the largest value."""
    if not isinstance(expected, np.ndarray) or not isinstance(got, np.ndarray):
        if isinstance(expected, list) and isinstance(got, list) and len(got) == len(expected):
            return next(filter(None, (difference(g, e, scaled) for g, e in zip(got, expected))), None)
        return None if got is None and expected is None else "different structure"
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype}{list(got.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if "float" not in expected.dtype.name:
        return None if np.array_equal(got, expected) else "different values"
    relative = RELATIVE_BY_TYPE.get(expected.dtype.name, RELATIVE)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    absolute = relative * np.abs(expected).max(initial=0) if scaled else ABSOLUTE
    wrong = ~np.isclose(got, expected, rtol=relative, atol=absolute, equal_nan=True)
    return f"{wrong.sum()} of {wrong.size} values differ" if wrong.any() else None


def check(upflow: str, case: Path, flags: list[str], scaled: bool) -> str | None:
    """Run all of a case's data sets on one loaded model; return the first fault."""
    outputs = onnx.load(case / "model.onnx", load_external_data=False).graph.output
    data_sets = sorted(case.glob("test_data_set_*"))
    if not data_sets:
        return "no data set"
    max_error = float((case / "max_error").read_text()) if (case / "max_error").exists() else 0
    with tempfile.TemporaryDirectory() as scratch:
        command = [upflow, "run", str(case / "model.onnx"), *flags]
        for data in data_sets:
            command += ["--inputs", str(data), "--outputs", f"{scratch}/{data.name}"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600)
        except subprocess.TimeoutExpired:
            return "no answer in 600 s"
        if done.returncode:
            return f"exit {done.returncode}: {done.stderr.strip()[-200:]}"
        for data in data_sets:
            for index, output in enumerate(outputs):
                written = Path(scratch, data.name, f"output_{index}.pb")
                if not written.exists():
                    return f"{data.name}: {written.name} was not written"
                got, expected = read(written, output.type), read(data / written.name, output.type)
                fault = excess(got, expected, max_error) if max_error else difference(got, expected, scaled)
                if fault:
                    return f"{data.name}: {output.name}: {fault}"
    return None


def find_cases(folders: list[Path]) -> list[Path]:
    models = (
        model for folder in folders for pattern in ("model.onnx", "*/model.onnx") for model in folder.glob(pattern)
    )
    return sorted(model.parent for model in models)


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upflow", required=True)
    parser.add_argument("--at-least", type=int, help="cases that must pass (default: all)")
    parser.add_argument("--scaled", action="store_true", help="the tolerance for whole models")
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args(sys.argv[1:split])
    cases = find_cases(options.folders)
    with ThreadPoolExecutor(2) as pool:
        faults = list(pool.map(lambda case: check(options.upflow, case, sys.argv[split + 1 :], options.scaled), cases))
    for case, fault in zip(cases, faults):
        if fault:
            print(f"{case.name}: {fault}")
    passed = faults.count(None)
    print(f"{passed} of {len(cases)} cases pass")
    return 0 if cases and passed >= (options.at_least or len(cases)) else 1


if __name__ == "__main__":
    sys.exit(main())
