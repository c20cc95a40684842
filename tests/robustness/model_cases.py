"""Gives a model to `upflow test`, and after it a good one, which the same runtime must still run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from command_line import Upflow
from onnx import numpy_helper

Arrays = Sequence[np.ndarray[Any, Any]]
HEADER = '<ir_version: 10, opset_import: ["" : 23, "my" : 1]>'
X = np.array([[-1, 2, -3], [4, -5, 6]], np.float32)


def parse(text: str) -> onnx.ModelProto:
    """A model in ONNX's text syntax, which may leave out its header."""
    return onnx.parser.parse_model(text if text.startswith("<") else f"{HEADER} {text}")


def write_case(folder: Path, model: onnx.ModelProto | bytes | None, *runs: tuple[Arrays, Arrays]) -> Path:
    """Each run is its inputs and its expected outputs. Without a model, the folder has its model.onnx already."""
    for number, run in enumerate(runs or [((), ())]):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(parents=True)
        for role, arrays in zip(("input", "output"), run):
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(np.asarray(array)), data_set / f"{role}_{index}.pb")
    if model is not None:
        (folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return folder


def verdict(case: Path, *flags: object) -> dict[str, str]:
    """Cases run in the order of their paths."""
    negation = parse("g (float[2, 3] x) => (y) { y = Neg(x) }")
    good = write_case(case.with_name(f"{case.name} is followed by this"), negation, ([X], [-X]))
    first, second = Upflow().json("test", case, good, *flags, status=None)
    assert (second["name"], second["status"]) == (good.name, "pass"), second
    return first


def assert_refused(case: Path, *words: str) -> None:
    found = verdict(case)
    assert found["status"] == "refused", found
    assert [word for word in ("model.onnx", *words) if word not in found["detail"]] == [], found["detail"][:2000]


def assert_passes(case: Path, *flags: object) -> None:
    found = verdict(case, *flags)
    assert found["status"] == "pass", found
