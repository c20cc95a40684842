"""The models that ship in the onnx wheel and our own, each as it is and with constants for its inputs.

A few are there as .ort files too.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
from command_line import ROOT

ONNX_DATA = Path(onnx.__file__).parent / "backend/test/data"
MOST_BYTES_OF_AN_INPUT = 4096
ALSO_AS_ORT = ("conv_batchnorm_shared_weights", "loop_swaps_state_and_reads_outer_value")


def with_constant_inputs(model: onnx.ModelProto, samples: Path) -> onnx.ModelProto:
    """Folding then runs its kernels."""
    for index, port in reversed(list(enumerate(model.graph.input))):
        sample = samples / f"input_{index}.pb"
        if port.type.HasField("tensor_type") and sample.exists() and sample.stat().st_size <= MOST_BYTES_OF_AN_INPUT:
            if port.name not in {tensor.name for tensor in model.graph.initializer}:
                model.graph.initializer.append(onnx.load_tensor(sample))
                model.graph.initializer[-1].name = port.name
            del model.graph.input[index]
    return model


def as_ort(case: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/model.ort", 3
        onnxruntime.InferenceSession(ROOT / "tests/cases" / case / "model.onnx", options)
        return Path(options.optimized_model_filepath).read_bytes()


def seeds() -> Iterator[bytes]:
    yield from map(as_ort, ALSO_AS_ORT)
    for path in sorted([*ONNX_DATA.glob("*/*/model.onnx"), *ROOT.glob("tests/cases/*/model.onnx")]):
        model = onnx.load(path)
        yield model.SerializeToString()
        yield with_constant_inputs(model, path.parent / "test_data_set_0").SerializeToString()
