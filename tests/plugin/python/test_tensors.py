"""Tensors, DLPack and single operators."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from command_line import BUILD
from numpy.testing import assert_allclose, assert_array_equal
from python_models import ADD, model

import upflow

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module", params=["cpu", "ascend-emu"])
def device(request):
    return upflow.Device(request.param)


class Foreign:
    """A tensor of another library, which offers DLPack and nothing else."""

    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__
        self.__dlpack_device__ = inner.__dlpack_device__


class Legacy:
    """One from before DLPack 1."""

    def __init__(self, inner):
        self.__dlpack__ = lambda stream=None: inner.__dlpack__()
        self.__dlpack_device__ = inner.__dlpack_device__


@pytest.mark.parametrize("library", [Foreign, Legacy])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::2], np.s_[1, 1:], np.s_[1, 1, ...]], ids=str)
def test_dlpack_shares_memory_both_ways(library, view):
    source = X.copy()[view]
    tensor = upflow.from_dlpack(library(source))
    source += 1
    for shared in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(library(tensor))):
        assert shared.ctypes.data == source.ctypes.data
        assert_array_equal(shared, X[view] + 1, strict=True)


def test_borrowed_memory_lives_as_long_as_its_last_user():
    source = X.copy()
    watcher = weakref.ref(source)
    array = upflow.from_dlpack(source).numpy()
    unconsumed = upflow.from_dlpack(source).__dlpack__(max_version=(1, 0))
    del source
    gc.collect()
    assert_array_equal(array, X)
    del unconsumed
    assert watcher() is not None
    del array
    assert watcher() is None


def test_read_only_memory_stays_so():
    source = np.frombuffer(X.tobytes(), np.float32).reshape(2, 3)
    tensor = upflow.from_dlpack(source)
    assert not tensor.numpy().flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable
    assert np.from_dlpack(tensor, copy=True).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        tensor.copy_from(X)
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_types_that_numpy_cannot_export_cross_dlpack():
    values = X.astype(ml_dtypes.bfloat16)
    assert_array_equal(upflow.from_dlpack(Foreign(upflow.tensor(values))).numpy(), values, strict=True)
    with pytest.raises(BufferError, match="int4"):
        upflow.zeros(2, ml_dtypes.int4).__dlpack__()


def test_device_memory_crosses_dlpack_in_place_or_as_a_requested_copy():
    npu = upflow.Device("ascend-emu")
    tensor = upflow.tensor(X, npu)
    shared = upflow.from_dlpack(Foreign(tensor), npu)
    tensor.copy_from(-X)
    assert_array_equal(shared, -X)
    assert_array_equal(np.from_dlpack(tensor, device="cpu"), -X)
    with pytest.raises(ValueError, match="pass the device"):
        upflow.from_dlpack(Foreign(tensor))
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(tensor, copy=False)


@pytest.mark.parametrize("library", [Foreign, Legacy])
def test_dlpack_names_the_card(library, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(BUILD / "lib/upflow/ascend-emu/910B4"))
    for index in range(2):
        tensor = upflow.tensor(X, f"ascend:{index}")
        assert tensor.__dlpack_device__() == (12, index)
        assert_array_equal(upflow.from_dlpack(library(tensor), f"ascend:{index}"), X)
        with pytest.raises(upflow.InvalidArgumentError, match=f"not on ascend:{1 - index}"):
            upflow.from_dlpack(library(tensor), f"ascend:{1 - index}")


def test_memory_of_one_kind_of_card_does_not_pass_for_anothers():
    tensor = upflow.tensor(X, "ascend-emu")
    assert_array_equal(upflow.from_dlpack(Foreign(tensor), "ascend-emu:910B4"), X)
    with pytest.raises(upflow.InvalidArgumentError, match="lies on ascend-emu, not on ascend-emu:310P3"):
        upflow.from_dlpack(Foreign(tensor), "ascend-emu:310P3")


def test_a_tensor_is_a_copy_on_its_device(device):
    source = X.copy()
    tensor = upflow.tensor(source, device)
    source += 1
    assert (tensor.shape, tensor.dtype) == ((2, 3), np.float32)
    assert tensor.device == ("host" if device.name == "cpu" else device.name)
    assert tensor.to(None).device == "host"
    assert_array_equal(tensor, X)
    assert_array_equal(upflow.tensor([1, 2], device, np.float16), np.array([1, 2], np.float16), strict=True)
    assert_array_equal(upflow.zeros((0, 2), np.int32, device), np.zeros((0, 2), np.int32), strict=True)
    with pytest.raises(ValueError, match=r"shape \(3, 2\), but the tensor has \(2, 3\)"):
        tensor.copy_from(X.T)


def test_outputs_stay_on_the_device_and_feed_the_next_run(device):
    session = upflow.InferenceSession(ADD, device=device, fallback=False)
    total = step = upflow.tensor(X, device)
    for _ in range(3):
        [total] = session.run_on_device(None, {"x": total, "y": step})
        assert total.device == step.device
    assert_array_equal(session.run(None, {"x": total, "y": Foreign(X)})[0], 5 * X)


def test_outputs_are_written_into_the_callers_buffers(device):
    session = upflow.InferenceSession(ADD, device=device)
    array, foreign = np.zeros_like(X), np.zeros_like(X)
    tensor = upflow.zeros((2, 3), device=device)
    for buffer in (array, Foreign(foreign), tensor):
        session.run_on_device(None, {"x": X, "y": X}, out={"z": buffer})
    assert_array_equal([array, foreign, tensor], [2 * X] * 3)


@pytest.mark.parametrize("buffer", [np.broadcast_to(X, (2, 3)), X.T.copy().T, X.astype(">f4"), X.T.copy()])
def test_a_buffer_that_cannot_be_written_is_refused(buffer):
    with pytest.raises(upflow.InvalidArgumentError, match="buffer"):
        upflow.InferenceSession(ADD).run_on_device(None, {"x": X, "y": X}, out={"z": buffer})


def test_a_sequence_on_the_device_is_a_list_of_tensors():
    session = upflow.InferenceSession(model("(float[2, 3] x) => (seq(float[1, 3]) y) { y = SplitToSequence(x) }"))
    [items] = session.run_on_device(None, {"x": X})
    assert_array_equal([item.numpy()[0] for item in items], X)


def test_operators_chain_on_a_device(device):
    product, softmax = upflow.Op("MatMul", device=device), upflow.Op("Softmax", device=device, axis=0)
    result = softmax(product(upflow.tensor(X / 8, device), upflow.tensor(X.T / 8, device)))
    scores = np.exp(X @ X.T / 64)
    assert_allclose(result, scores / scores.sum(axis=0), rtol=1e-5)
    assert result.device == upflow.zeros(1, device=device).device


def test_an_operator_is_done_with_an_array_when_it_returns():
    negate, x = upflow.Op("Neg"), np.zeros(1 << 16, np.float32)
    results = []
    for _ in range(50):
        results.append(negate(x))
        x += 1
    assert [set(result.numpy()) for result in results] == [{-n} for n in range(50)]
    assert sum(negate.build_stats()[:3]) == 1


@pytest.mark.parametrize(
    ("name", "attributes", "inputs", "expected"),
    [
        ("LeakyRelu", {"alpha": 0.5}, [-X], -X / 2),
        ("Transpose", {"perm": (1, 0)}, [X], X.T),
        ("Einsum", {"equation": "ij->j"}, [X], X.sum(axis=0)),
        ("ReduceMax", {"keepdims": False}, [X, [1]], X.max(axis=1)),
        ("ConstantOfShape", {"value": np.array([7], np.int32)}, [[2]], np.array([7, 7], np.int32)),
        ("Clip", {}, [X, None, np.float32(2)], X.clip(None, 2)),
        ("ConcatFromSequence", {"axis": 0}, [[X, X]], np.concatenate([X, X])),
        ("LeakyRelu", {"alpha": 2}, [-X], -2 * X),
        ("Scaler", {"domain": "ai.onnx.ml", "offset": [1], "scale": [2]}, [X], (X - 1) * 2),
        ("Scaler", {"domain": "ai.onnx.ml", "offset": [1.0], "scale": [2.0]}, [X], (X - 1) * 2),
        ("StringNormalizer", {"stopwords": ["a"]}, [["a", "b"]], np.array(["b"], object)),
    ],
)
def test_attributes_and_inputs_of_each_kind(name, attributes, inputs, expected):
    assert_array_equal(upflow.Op(name, **attributes)(*inputs).numpy(), expected, strict=True)


def test_several_outputs_and_sequences():
    left, right = upflow.Op("Split", num_outputs=2, output_count=2)(X)
    assert_array_equal(np.concatenate([left, right]), X)
    sequence = upflow.Op("SequenceConstruct")(left, right)
    assert sequence.is_sequence
    assert_array_equal(sequence.unpack()[1], X[1:])
    assert upflow.Op("SequenceLength")(sequence).numpy() == 2


def test_an_operators_error_comes_with_its_result(device):
    gather, negate = upflow.Op("Gather", device=device), upflow.Op("Neg", device=device)
    table = upflow.tensor(X, device)
    failed = negate(gather(table, upflow.tensor([9], device)))
    device.synchronize()
    with pytest.raises(upflow.OutOfRangeError, match="Gather"):
        failed.numpy()
    assert_array_equal(negate(table), -X)


def test_a_wrong_operator_is_explained():
    with pytest.raises(upflow.Error, match="Frobnicate"):
        upflow.Op("Frobnicate")(X)
    with pytest.raises(upflow.InvalidArgumentError, match='attribute "axis" is None'):
        upflow.Op("Softmax", axis=None)
