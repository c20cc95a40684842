"""LoRA adapters, whose files both ONNX Runtime and Upflow read and write."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from python_models import model

import upflow

# Without an adapter, the rank is 0.
LORA = model("""(float[n, 3] x, float[3, rank] a, float[rank, 3] b) => (float[n, 3] y)
    <float[3, 0] a = {}, float[0, 3] b = {}> { low = MatMul(x, a)  change = MatMul(low, b)  y = Add(x, change) }""")
X = np.float32([[1, 2, 3]])
A, B = np.arange(6, dtype=np.float32).reshape(3, 2), np.arange(6, dtype=np.float32).reshape(2, 3) / 4


def written(path, engine=upflow, **arrays) -> str:
    adapter = engine.AdapterFormat()
    adapter.set_adapter_version(3)
    adapter.set_model_version(-2)
    adapter.set_parameters({name: engine.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()})
    adapter.export_adapter(str(path))
    return str(path)


def activating(*paths, engine=upflow):
    options, adapters = engine.RunOptions(), [engine.LoraAdapter() for _ in paths]
    for adapter, path in zip(adapters, paths):
        adapter.Load(path)
        options.add_active_adapter(adapter)
    return options, adapters  # ONNX Runtime's options do not keep them.


@pytest.mark.parametrize(("writer", "reader"), [(upflow, onnxruntime), (onnxruntime, upflow), (upflow, upflow)])
def test_each_reads_and_applies_the_others_file(tmp_path, writer, reader):
    arrays = {"ä": np.float16([1, 2, 3]), "one": np.array([7]), "odd": np.ones((1, 5), np.uint8), "b": B}
    adapter = reader.AdapterFormat.read_adapter(written(tmp_path / "all.onnx_adapter", writer, **arrays))
    assert (adapter.get_format_version(), adapter.get_adapter_version(), adapter.get_model_version()) == (1, 3, -2)
    assert adapter.get_parameters().keys() == arrays.keys()
    for name, value in adapter.get_parameters().items():
        assert_array_equal(value.numpy(), arrays[name], strict=True)

    session = reader.InferenceSession(LORA)
    options, _ = activating(written(tmp_path / "lora.onnx_adapter", writer, a=A, b=B), engine=reader)
    assert_allclose(session.run(None, {"x": X}, options), [X + X @ A @ B])
    assert_array_equal(session.run(None, {"x": X}), [X])


def test_adapters_reach_every_kind_of_run_and_only_that_run(tmp_path):
    session = upflow.InferenceSession(LORA)
    options, _ = activating(written(tmp_path / "a", a=A), written(tmp_path / "b", b=B))
    assert_allclose(session.submit(None, {"x": X}, options).result(), [X + X @ A @ B])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    for given, expected in [(options, X + X @ A @ B), (None, X)]:
        session.run_with_iobinding(binding, given)
        assert_allclose(binding.copy_outputs_to_cpu(), [expected])


def test_a_mistake_with_an_adapter_is_named(tmp_path):
    session = upflow.InferenceSession(LORA)
    with pytest.raises(upflow.InvalidArgumentError, match='no input "c"'):
        session.run(None, {"x": X}, activating(written(tmp_path / "c", c=A))[0])
    with pytest.raises(upflow.InvalidArgumentError, match='has "a", but so has the feed'):
        session.run(None, {"x": X, "a": A}, activating(written(tmp_path / "a", a=A))[0])
    with pytest.raises(upflow.InvalidArgumentError, match="Load"):
        upflow.RunOptions().add_active_adapter(upflow.LoraAdapter())
    with pytest.raises(upflow.NotFoundError, match="absent"):
        upflow.LoraAdapter().Load(tmp_path / "absent")
    with pytest.raises(upflow.InvalidModelError, match="LoRA adapter"):
        upflow.InferenceSession(tmp_path / "a")


def test_a_damaged_adapter_loads_or_is_refused(tmp_path):
    path = tmp_path / "adapter"
    written(path, a=A, b=B)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(upflow.InvalidModelError):
            upflow.LoraAdapter().Load(path)
    refusals = 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        try:
            upflow.LoraAdapter().Load(path)
        except (upflow.InvalidModelError, upflow.UnsupportedError):
            refusals += 1
    assert refusals > 100
