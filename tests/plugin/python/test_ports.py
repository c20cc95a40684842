"""What a model declares reaches its host, and ZipMap gives maps, both as in ONNX Runtime."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from python_models import model, zip_map

import upflow

SCORES = np.array([[0.5, 0.25, 0.125], [1, 2, 3]], np.float32)


def ports(session):
    return [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]


@pytest.mark.parametrize(
    "text",
    [
        "(float[batch_size, 4] x) => (float[rows, 4] y) { y = Relu(x) }",
        "(float[b, past] p, float[b, new] x) => (float[b, total] y) { y = Concat<axis = 1>(p, x) }",
        "(float[n] x) => (int64[1, found] y) { y = NonZero(x) }",
        "(float[n] x, int64[2] shape) => (float[batch, 10] y) { y = Reshape(x, shape) }",
        "(float[n] x, int64[k] shape) => (float[batch, 10] y) { y = Reshape(x, shape) }",
        "(float[a, 4] x, float[b, 4] z) => (float[a, 8] y) { y = Concat<axis = 1>(x, z) }",
        "(float[a, k] x, float[3, 5] w) => (float[a, 5] y) { y = MatMul(x, w) }",
        "(float[n, 4] x) => (float[?, width] y) { y = Relu(x) }",
        "(float[n, 4] x) => (float[] y) { y = Relu(x) }",
        "(float[?, 4] x) => (float[?, 4] y) { y = Relu(x) }",
    ],
)
def test_shapes_and_their_names_are_onnx_runtimes(text):
    assert ports(upflow.InferenceSession(model(text))) == ports(onnxruntime.InferenceSession(model(text)))


def test_a_cached_plan_keeps_what_the_file_declared_and_the_file_may_go(tmp_path):
    proto = onnx.load_from_string(zip_map(["a", "b", "c"], "(float[n, k] x)", "s = MatMul(x, w)"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1 << 17, 3), np.float32), "w"))
    onnx.helper.set_model_props(proto, {"names": "cat,dog"})
    expected = ports(onnxruntime.InferenceSession(proto.SerializeToString()))
    for _ in range(2):
        onnx.save(proto, tmp_path / "model.onnx")
        session = upflow.InferenceSession(tmp_path / "model.onnx", device="cpu")
        (tmp_path / "model.onnx").unlink()
        assert ports(session) == expected
        assert session.get_modelmeta().custom_metadata_map == {"names": "cat,dog"}


@pytest.mark.parametrize("labels", [[2, 0, 1], ["virginica", "setosa", "été"]], ids=["integers", "strings"])
@pytest.mark.parametrize("scores", [SCORES, SCORES[0], SCORES[:0]], ids=["rows", "one row", "none"])
@pytest.mark.parametrize("settings", [{}, {"optimize": False}, {"device": "ascend-emu"}], ids=str)
def test_zipmap_gives_onnx_runtimes_dicts(labels, scores, settings):
    ours, theirs = upflow.InferenceSession(zip_map(labels), **settings), onnxruntime.InferenceSession(zip_map(labels))
    [expected] = theirs.run(None, {"x": scores})
    for [rows] in (ours.run(None, {"x": scores}), ours.submit(None, {"x": scores}).result()):
        assert [list(row.items()) for row in rows] == [list(row.items()) for row in expected]
    assert ports(ours) == ports(theirs)


def test_maps_pass_through_identity_and_can_be_fetched():
    proto = onnx.load_from_string(zip_map([7, 8, 9]))
    proto.graph.node.append(onnx.helper.make_node("Identity", ["y"], ["z"]))
    proto.graph.output[0].name = "z"
    session = upflow.InferenceSession(proto, extra_outputs=["y"])
    assert session.run(None, {"x": SCORES[1:]}) == [[{7: 1, 8: 2, 9: 3}]] * 2
    assert_array_equal(session.run_on_device(["z"], {"x": SCORES})[0], SCORES)


def test_scores_must_be_as_many_as_the_labels():
    with pytest.raises(upflow.Error, match="scores and labels: 3 and 2 differ"):
        upflow.InferenceSession(zip_map([1, 2])).run(None, {"x": SCORES})


def test_strings_pass_in_any_spelling_and_a_run_lets_go_of_its_arrays():
    session = upflow.InferenceSession(
        model("(string[n] s, float[m] x) => (t, y) { t = StringConcat(s, s) y = Neg(x) }")
    )
    texts = np.array(["a", "", "\u4e0a", "\udcff", b"bytes", np.str_("b")], object)
    numbers = np.arange(6, dtype=np.float32)
    references = sys.getrefcount(numbers)
    doubled = ["aa", "", "\u4e0a" * 2, "\udcff" * 2, "bytesbytes", "bb"]
    for step in (1, -2):
        found = session.run(None, {"s": texts[::step], "x": numbers if step == 1 else numbers[::step]})
        assert [each.tolist() for each in found] == [doubled[::step], (-numbers[::step]).tolist()]
        assert sys.getrefcount(numbers) == references
    with pytest.raises(upflow.InvalidArgumentError, match=r'input "s": .* must hold strings, but holds int'):
        session.run(None, {"x": numbers, "s": np.array(["a", 1], object)})
