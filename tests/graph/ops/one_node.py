"""Models of one node, run by Upflow and by another implementation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from command_line import Upflow
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
_random = np.random.default_rng(4)


def floats(*shape: int, low: float = -1, high: float = 1) -> Array:
    return _random.uniform(low, high, shape).astype(np.float32)


def integers(dtype: Any, *shape: int) -> Array:
    return _random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def f32(values: Any) -> Array:
    return np.array(values, np.float32)


def i32(values: Any) -> Array:
    return np.array(values, np.int32)


def i64(values: Any) -> Array:
    return np.array(values, np.int64)


def strings(values: Any) -> Array:
    return np.array(values, object)


class Case:
    """`op` may start with a domain. None is an absent input. `outputs` has a 1 for each output that is wanted."""

    def __init__(self, op: str, *inputs: Array | None, outputs: str = "1", opset: int = 21, **attributes: Any) -> None:
        domain, _, name = op.rpartition(".")
        self.opsets = {"": opset, "ai.onnx.ml": 3, "com.microsoft": 1} | ({domain: opset} if opset < 7 else {})
        self.inputs = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs) if value is not None}
        self.node = helper.make_node(
            name,
            [f"x{index}" * (value is not None) for index, value in enumerate(inputs)],
            [f"y{index}" * int(wanted) for index, wanted in enumerate(outputs)],
            domain=domain,
            **attributes,
        )

    def __str__(self) -> str:
        return self.node.op_type

    def model(self, symbolic: bool = False) -> onnx.ModelProto:
        """Either every input is fed, or only the first, with extents that are unknown at load but for the last."""
        fed = dict(list(self.inputs.items())[:1]) if symbolic else self.inputs
        declared = []
        for name, value in fed.items():
            shape = [None if symbolic and axis + 1 < value.ndim else extent for axis, extent in enumerate(value.shape)]
            declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape))
        constants = [numpy_helper.from_array(value, name) for name, value in self.inputs.items() if name not in fed]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        return helper.make_model(
            helper.make_graph([self.node], "case", declared, outputs, constants),
            opset_imports=[helper.make_opsetid(*each) for each in self.opsets.items()],
            ir_version=10,
        )


def run_onnxruntime(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def write_run(folder: Path, model: onnx.ModelProto, inputs: dict[str, Array]) -> list[object]:
    """Saves a model and its inputs, and gives the arguments that run it."""
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for index, declared in enumerate(model.graph.input):
        onnx.save_tensor(numpy_helper.from_array(inputs[declared.name], declared.name), folder / f"input_{index}.pb")
    return ["run", folder / "model.onnx", "--inputs", folder, "--outputs", folder / "out"]


def run_upflow(
    upflow: Upflow, folder: Path, model: onnx.ModelProto, inputs: dict[str, Array], device: str = "reference"
) -> list[Array]:
    upflow(*write_run(folder, model, inputs), "--device", device)
    files = (folder / f"out/output_{index}.pb" for index in range(len(model.graph.output)))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def assert_same(found: Sequence[Array], expected: Sequence[Array]) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
        elif theirs.dtype == np.float16:
            np.testing.assert_allclose(ours, theirs, rtol=2**-9, atol=2**-9)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def assert_matches(upflow: Upflow, folder: Path, case: Case, expected: Sequence[Array] | None = None) -> None:
    """Compares both forms of the model with `expected`, by default ONNX Runtime's results."""
    expected = expected or run_onnxruntime(case.model(), case.inputs)
    assert_same(run_upflow(upflow, folder / "fed", case.model(), case.inputs), expected)
    assert_same(run_upflow(upflow, folder / "symbolic", case.model(symbolic=True), case.inputs), expected)
