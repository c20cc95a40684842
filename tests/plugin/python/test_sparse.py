"""ONNX Runtime's SparseTensor, as an input and as an output."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from python_models import model

import upflow

DENSE = np.float32([[0, 1, 0], [2, 0, 3]])
VALUES = np.float32([1, 2, 3])
INDICES = {"positions": ([1, 3, 5],), "coordinates": ([[0, 1], [1, 0], [1, 2]],), "rows": ([1, 0, 2], [0, 1, 3])}
EITHER = pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)


def sparse(engine, *indices, values=VALUES):
    kind = engine.SparseTensor
    make = kind.sparse_coo_from_numpy if len(indices) == 1 else kind.sparse_csr_from_numpy
    return make([2, 3], values, *map(np.array, indices), engine.OrtDevice.make("cpu", 0))


@EITHER
@pytest.mark.parametrize("form", ["coordinates", "rows"])
def test_a_sparse_input_is_multiplied(engine, form):
    text = "(a, float[k, 2] b) => (float[m, 2] y) { y = com.microsoft.SparseToDenseMatMul<alpha=2.0, transA=1>(a, b) }"
    proto = onnx.load_from_string(model(text))
    proto.opset_import.add(domain="com.microsoft", version=1)
    proto.graph.input[0].CopyFrom(helper.make_sparse_tensor_value_info("a", TensorProto.FLOAT, [2, 3]))
    session, b = engine.InferenceSession(proto.SerializeToString()), np.float32([[1, 2], [3, 4]])
    assert (session.get_inputs()[0].type, session.get_inputs()[0].shape) == ("sparse_tensor(float)", [2, 3])
    a = engine.OrtValue.ort_value_from_sparse_tensor(sparse(engine, *INDICES[form]))
    assert (a.is_sparse_tensor(), a.is_tensor(), a.shape()) == (True, False, [2, 3])
    [y] = session.run_with_ort_values(["y"], {"a": a, "b": engine.OrtValue.ortvalue_from_numpy(b)})
    assert_array_equal(y.numpy(), 2 * DENSE.T @ b)


@EITHER
def test_a_sparse_output_is_a_sparse_tensor(engine):
    parts = onnx.numpy_helper.from_array(VALUES, "y"), onnx.numpy_helper.from_array(np.int64([1, 3, 5]))
    output = helper.make_sparse_tensor_value_info("y", TensorProto.FLOAT, [2, 3])
    graph = helper.make_graph([], "g", [], [output], sparse_initializer=[helper.make_sparse_tensor(*parts, [2, 3])])
    proto = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    session = engine.InferenceSession(proto.SerializeToString())
    y = session.run_with_ort_values(["y"], {})[0].as_sparse_tensor()
    assert (y.dense_shape(), y.data_type(), y.device_name()) == ([2, 3], "sparse_tensor(float)", "cpu")
    assert y.format() == engine.OrtSparseFormat.ORT_SPARSE_COO
    assert (y.values().tolist(), y.as_coo_view().indices().tolist()) == ([1, 2, 3], [1, 3, 5])
    assert_array_equal(session.run(None, {})[0].values(), VALUES)


@pytest.mark.parametrize("form", INDICES)
def test_each_form_of_indices_means_the_same(form):
    session = upflow.InferenceSession(model("(float[2, 3] x) => (y) { y = Neg(x) }"))
    assert_array_equal(session.run(None, {"x": sparse(upflow, *INDICES[form])}), [-DENSE])
    words = sparse(upflow, *INDICES[form], values=np.array(["a", "b", "c"]))
    assert np.asarray(words).tolist() == [["", "a", ""], ["b", "", "c"]]


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (([1, 3, 6],), "outside"),
        (([[0, 1], [1, -1], [1, 2]],), "outside"),
        (([1, 3],), "do not fit"),
        (([1.0, 3.0, 5.0],), "integers"),
        (([1, 0, 2], [0, 4, 3]), "CSR"),
    ],
)
def test_wrong_indices_are_refused(indices, message):
    with pytest.raises(upflow.InvalidArgumentError, match=message):
        sparse(upflow, *indices)


def test_row_starts_whose_differences_overflow_are_refused():
    with pytest.raises(upflow.InvalidArgumentError, match="CSR"):
        upflow.SparseTensor.sparse_csr_from_numpy([3, 3], VALUES, [0, 1, 2], [0, 2**63 - 1, -2, 3], None)
