"""Judges the models that amplify rounding, where two right engines disagree by more than any tolerance should allow.

Both engines are measured against a more exact result, and Upflow may be at most 1.3 times as far from it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import catalog
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import upflow

ALLOWANCE = 1.3
# The largest error differs threefold between right engines, so it only guards against a glitch that a mean would hide.
PEAK_ALLOWANCE = 10
SEGMENT = 256

Results = Sequence[Sequence[Any]]  # The outputs of each data set.


def _widened(array: Any) -> Any:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def _widen_tensor(tensor: TensorProto) -> None:
    tensor.CopyFrom(numpy_helper.from_array(_widened(numpy_helper.to_array(tensor)), tensor.name))


def _widen_graph(graph: onnx.GraphProto) -> None:
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            _widen_tensor(attribute.t)
        elif attribute.HasField("g"):
            _widen_graph(attribute.g)
        elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE


def stored(name: str, role: str = "output") -> Results:
    """The outputs are ONNX Runtime's."""
    return [catalog.read_tensors(data, role) for data in sorted(catalog.case(name).glob("test_data_set_*"))]


def in_float64(name: str) -> Results:
    """The model with float64 throughout, on the reference device. That is slow, so the result is kept with the case."""
    folder, session = catalog.case(name), None
    for data in sorted(folder.glob("test_data_set_*")):
        if (data / "float64_0.pb").exists():
            continue
        if session is None:
            model = onnx.load(folder / "model.onnx")
            _widen_graph(model.graph)
            session = upflow.InferenceSession(model, device="reference", optimize=False)
        feeds = {port: _widened(array) for port, array in catalog.read_feeds(data, session).items()}
        # The first file comes last, and each appears whole.
        for index, array in reversed(list(enumerate(session.run(None, feeds)))):
            draft = Path(data, "draft")
            onnx.save_tensor(numpy_helper.from_array(array), draft)
            draft.rename(data / f"float64_{index}.pb")
    return stored(name, "float64")


# Piper's rounding is all its error, so float64 shows the truth. The int8 model is chaotic in any precision, as one byte
# that rounds the other way moves the output by 13%; what it stands for is its float original.
EXACT: dict[str, Callable[[], Results]] = {
    "piper": partial(in_float64, "piper"),
    "minilm_int8": partial(stored, "minilm"),
}


def distance(results: Results, exact: Results) -> float:
    """The geometric mean, over short segments of the outputs, of each one's root mean square error.

    That is the segmental signal-to-noise ratio of speech coding. A plain mean or a maximum would be decided by the two
    or three segments in which an engine was unlucky.
    """
    errors = np.concatenate([_widened(found).ravel() - wanted.ravel() for found, wanted in _pairs(results, exact)])
    segments = errors[: errors.size // SEGMENT * SEGMENT].reshape(-1, SEGMENT)
    return float(np.exp(np.log(np.mean(segments**2, axis=1) + np.finfo(np.float64).tiny).mean() / 2))


def _pairs(results: Results, exact: Results) -> list[tuple[Any, Any]]:
    pairs = [pair for sets in zip(results, exact, strict=True) for pair in zip(*sets, strict=True)]
    assert [found.shape for found, _ in pairs] == [wanted.shape for _, wanted in pairs]
    return pairs


def peak_error(results: Results, exact: Results) -> float:
    """As a fraction of the largest value."""
    return float(
        np.max([np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in _pairs(results, exact)])
    )


def judge(name: str, ours: Results) -> None:
    exact, theirs = EXACT[name](), stored(name)
    if name == "piper":
        # A fault that all of Upflow's devices share would be in the float64 result too.
        assert peak_error(theirs, exact) < 1e-3, "ONNX Runtime disagrees with the reference device"
    for measure, allowance in ((distance, ALLOWANCE), (peak_error, PEAK_ALLOWANCE)):
        ratio = measure(ours, exact) / measure(theirs, exact)
        assert ratio <= allowance, f"{measure.__name__}: {ratio:.2f} times ONNX Runtime's"
