"""Extents with one name that differ, in a model whose weights are too large to be kept for a second plan."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from python_models import model

import upflow

W = np.arange(512 * 1024, dtype=np.float32).reshape(512, 1024) % 7


def rows(count):
    return np.arange(count * 512, dtype=np.float32).reshape(count, 512) % 5


def saved(path, weights=W, **keywords):
    proto = onnx.load_from_string(model("(float[n, 512] a, float[n, 512] b) => (y) { s = Add(a, b) y = MatMul(s, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(proto, path, **keywords)
    return path


def assert_adds(session, first, second):
    assert_array_equal(session.run(None, {"a": rows(first), "b": rows(second)})[0], (rows(first) + rows(second)) @ W)


@pytest.mark.parametrize("form", ["plain", "external", "precompiled"])
def test_the_model_is_read_again_for_an_extent_of_one(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    path = saved("model.onnx", save_as_external_data=form == "external")
    if form == "precompiled":
        upflow.compile(path, path := "model.upflow")
    sessions = [upflow.InferenceSession(path) for _start in ("cold", "from the cache")]
    monkeypatch.chdir("/")
    for session in sessions:
        for counts in ((3, 1), (2, 2), (1, 4)):
            assert_adds(session, *counts)


def test_wrong_inputs_cause_one_reading_and_no_second_plan(tmp_path):
    session = upflow.InferenceSession(saved(tmp_path / "model.onnx"))
    before = session.build_stats()
    for count in (2, 4):
        with pytest.raises(upflow.InvalidArgumentError, match=r"needs them equal.*Add"):
            session.run(None, {"a": rows(3), "b": rows(count)})
        (tmp_path / "model.onnx").unlink(missing_ok=True)
    assert session.build_stats() == before


@pytest.mark.parametrize("changed", ["model.onnx", "weights"])
def test_files_that_have_changed_are_not_used(tmp_path, changed):
    session = upflow.InferenceSession(saved(tmp_path / "model.onnx", save_as_external_data=True, location="weights"))
    (tmp_path / "new").write_bytes((-W).tobytes())
    (tmp_path / "new").replace(tmp_path / changed)
    with pytest.raises(upflow.InvalidArgumentError, match="its files have changed"):
        assert_adds(session, 3, 1)
    assert_adds(session, 2, 2)
