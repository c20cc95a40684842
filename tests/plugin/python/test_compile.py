"""What a precompiled file keeps of the way it was compiled."""

import platform

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from python_models import model

import upflow

X = np.ones((2, 3), np.float32)


@pytest.fixture
def paths(tmp_path):
    source = tmp_path / "model.onnx"
    source.write_bytes(model("(float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"))
    return source, tmp_path / "model.upflow"


def format_of(path):
    return int.from_bytes(path.read_bytes()[8:12], "little")


def test_a_replaced_initializer_stays_until_a_load_replaces_it(paths):
    source, path = paths
    upflow.compile(source, path, device="cpu", initializers={"w": 5 * X[0]})
    upflow.compile(path, path, device="cpu")
    assert format_of(path) == 2, "a reader of version 1 would use the stored weights"
    options = upflow.SessionOptions()
    options.add_initializer("w", upflow.OrtValue.ortvalue_from_numpy(7 * X[0]))
    for _start in ("cold", "from the cache"):
        assert_array_equal(upflow.InferenceSession(path, device="cpu").run(None, {"x": X})[0], 5 * X)
        assert_array_equal(upflow.InferenceSession(path, options, device="cpu").run(None, {"x": X})[0], 7 * X)


def test_a_fixed_extent_stays_until_a_load_fixes_it(paths):
    source, path = paths
    upflow.compile(source, path, device="cpu", fixed_extents={"n": 2})
    assert format_of(path) == 1
    session = upflow.InferenceSession(path, device=upflow.Device("cpu", runtime=upflow.Runtime(cache_dir="")))
    assert (session.get_inputs()[0].shape, session.build_stats().kernels_built) == ([2, 3], 0)
    options = upflow.SessionOptions()
    options.add_free_dimension_override_by_name("n", 4)
    assert upflow.InferenceSession(path, options, device="cpu").get_inputs()[0].shape == [4, 3]


def test_the_target_need_not_be_the_machines(paths):
    source, path = paths
    target = {"x86_64": "avx512-amx", "aarch64": "neon-dot"}[platform.machine()]
    upflow.compile(source, path, target=target)
    assert f"cpu {target}".encode() in path.read_bytes()
    assert_array_equal(upflow.InferenceSession(path, device="cpu").run(None, {"x": X})[0], X * [1, 2, 3])
    with pytest.raises(upflow.Error, match="abacus"):
        upflow.compile(source, path, target="abacus")


def test_the_session_has_the_device_that_the_file_chose(paths):
    source, path = paths
    upflow.compile(source, path, device=upflow.Device("ascend-emu", {"path": "compiled"}))
    given = upflow.Device("ascend-emu", runtime=upflow.Runtime())
    session = upflow.InferenceSession(path, device=given)
    assert session.device.memory().live_bytes > given.memory().live_bytes == 0
    for device in (given, session.device):
        assert_array_equal(session.run(None, {"x": upflow.tensor(X, device=device)})[0], X * [1, 2, 3])
    assert upflow.InferenceSession(source, device=given).device is given


@pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)
def test_a_model_compiler_writes_onnx_that_both_runtimes_load(engine, paths):
    source, _ = paths
    proto = onnx.load(source)
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))  # As raw data.
    onnx.save(proto, source)
    compiler = engine.ModelCompiler(engine.SessionOptions(), source)
    compiler.compile_to_file(None if engine is upflow else source.with_name("model_ctx.onnx"))  # Its default fails.
    pieces = []
    compiler.compile_to_stream(pieces.append)
    outside = source.with_name("outside.onnx")
    engine.ModelCompiler(engine.SessionOptions(), source.read_bytes(), False, "weights", 4).compile_to_file(outside)
    assert source.with_name("weights").stat().st_size >= 12
    for written in (source.with_name("model_ctx.onnx"), compiler.compile_to_bytes(), b"".join(pieces), outside):
        for reader in (upflow, onnxruntime):
            assert_array_equal(reader.InferenceSession(written).run(None, {"x": X})[0], X * [1, 2, 3])
    for flag in ("ERROR_IF_OUTPUT_FILE_EXISTS", "ERROR_IF_NO_NODES_COMPILED"):
        strict = engine.ModelCompiler(engine.SessionOptions(), source, flags=getattr(engine.OrtCompileApiFlags, flag))
        with pytest.raises(Exception, match=r"exists|compile"):
            strict.compile_to_file(outside if "EXISTS" in flag else source.with_name("new.onnx"))


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_model_compiler_puts_the_kernels_into_a_precompiled_file(paths, as_bytes):
    source, path = paths
    options = upflow.SessionOptions()
    options.add_initializer("w", 5 * X[0])
    upflow.ModelCompiler(options, source.read_bytes() if as_bytes else source, flags=1).compile_to_file(path)
    session = upflow.InferenceSession(path, device=upflow.Device("cpu", runtime=upflow.Runtime(cache_dir="")))
    assert session.build_stats().kernels_built == 0
    assert_array_equal(session.run(None, {"x": X})[0], 5 * X)
