"""Upflow in one process with libraries that bring a protobuf, an ONNX or a thread pool of their own."""

from importlib.util import find_spec

import pytest
from command_line import DIGITS

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="`make test-models` has torch")

# Each uses its library as soon as it is imported, and again once all are.
USES = {
    "upflow": "upflow.InferenceSession(MODEL).run(None, FEED)[0]",
    "onnx": "onnx.reference.ReferenceEvaluator(onnx.shape_inference.infer_shapes(onnx.load(MODEL))).run(None, FEED)[0]",
    "onnxruntime": "onnxruntime.InferenceSession(MODEL).run(None, FEED)[0]",
    "torch": "(torch.from_numpy(results[0] if results else np.zeros((1, 10), 'f')) @ torch.eye(10)).numpy()",
}
WITH_TORCH = """
    x = torch.arange(6.0).reshape(2, 3)
    for tensor in (x, x.T, x.bfloat16(), x > 2):
        back = torch.from_dlpack(upflow.from_dlpack(tensor))
        assert back.data_ptr() == tensor.data_ptr() and back.equal(tensor)
    session = upflow.InferenceSession(MODEL)
    image, out = torch.from_numpy(FEED["image"]), torch.empty(1, 10)
    [name] = [port.name for port in session.get_outputs()]
    session.run_on_device(None, {"image": image}, out={name: out})
    results += [out.numpy(), session.submit(None, {"image": image.clone()}).result()[0]]
    assert torch.from_dlpack(upflow.Op("MatMul")(x, x.T)).equal(x @ x.T)
"""


@pytest.mark.parametrize(
    "order",
    [
        "upflow onnx onnxruntime",
        "onnxruntime onnx upflow",
        pytest.param("upflow torch onnx onnxruntime", marks=needs_torch),
        pytest.param("torch onnxruntime onnx upflow", marks=needs_torch),
    ],
)
def test_all_agree_in_one_process(python, order):
    names = order.split()
    start = f"""
        import numpy as np
        MODEL, results = {str(DIGITS / "model.onnx")!r}, []
        FEED = {{"image": np.random.default_rng(0).random((1, 1, 8, 8), np.float32)}}
    """
    first_uses = [f"import {'onnx.reference' if name == 'onnx' else name}; {USES[name]}" for name in names]
    later_uses = [f"results.append({USES[name]})" for name in USES if name in names]
    end = (
        "np.testing.assert_allclose(results, [results[0]] * len(results), atol=1e-5); print(results[0].sum().round(3))"
    )
    assert python(start, *first_uses, *later_uses, WITH_TORCH if "torch" in names else "", end) == "1.0\n"


def test_importing_upflow_imports_no_optional_package(python):
    assert python("import upflow; print({'onnx', 'ray', 'ml_dtypes', 'asyncio'} & set(sys.modules))") == "set()\n"
