"""What a user of ONNX Runtime passes and gets back, with ONNX Runtime as the oracle where it can be."""

import gc
import logging
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import BUILD, DIGITS
from numpy.testing import assert_allclose, assert_array_equal
from python_models import ADD, CHAIN, COUNT, FOREVER, LOOKUP, model

import upflow

X = np.arange(6, dtype=np.float32).reshape(2, 3)
IMAGE = {"image": onnx.numpy_helper.to_array(onnx.load_tensor(DIGITS / "test_data_set_0/input_0.pb"))}
PORTS = model(
    """(float[batch, 3, ?] a, string[2] b, seq(int64[?]) c, optional(double[1]) d, float[1] w, bool e)
        => (float[batch, 3, ?] p, string[2] q, seq(int64[?]) r, bool s, bool t) <float[1] w = {2}> {
        p = Mul(a, w)
        q = Identity(b)
        r = Identity(c)
        s = OptionalHasElement(d)
        t = Not(e)
    }""",
    ', producer_name: "tests", model_version: 7, doc_string: "Ports", domain: "org.example", '
    'metadata_props: ["names": "cat,dog", "empty": ""]',
)


@pytest.fixture(scope="module")
def add():
    return upflow.InferenceSession(ADD)


def spelled(value):
    return [*map(spelled, value)] if isinstance(value, list) else (value.dtype, value.shape, value.tolist())


def identity(dtype) -> upflow.InferenceSession:
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, number, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "g", [x], [y])
    return upflow.InferenceSession(onnx.helper.make_model(graph))


@pytest.mark.parametrize(
    "source",
    [str, lambda path: path, lambda path: path.read_bytes(), lambda path: bytearray(path.read_bytes()), onnx.load],
    ids=["str", "Path", "bytes", "bytearray", "ModelProto"],
)
def test_a_model_loads_from(source):
    expected = onnxruntime.InferenceSession(DIGITS / "model.onnx").run(None, IMAGE)
    assert_allclose(upflow.InferenceSession(source(DIGITS / "model.onnx")).run(None, IMAGE), expected, atol=1e-6)


@pytest.mark.parametrize("getter", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports_are_described_as_onnx_runtime_does(getter):
    ours, theirs = (getattr(module.InferenceSession(PORTS), getter)() for module in (upflow, onnxruntime))
    assert [(port.name, port.type, port.shape) for port in ours] == [(p.name, p.type, p.shape) for p in theirs]


@pytest.mark.parametrize("from_file", [False, True])
def test_metadata_is_onnx_runtimes(tmp_path, from_file):
    (tmp_path / "model.onnx").write_bytes(PORTS)
    ours = upflow.InferenceSession(tmp_path / "model.onnx" if from_file else PORTS).get_modelmeta()
    theirs = onnxruntime.InferenceSession(PORTS).get_modelmeta()
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}
    assert ours.custom_metadata_map["names"] == "cat,dog"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"d": np.ones(1)},
        {"d": None},
        {"w": np.array([5], np.float32)},
        {"b": ["one", "two"], "a": [[[1], [2], [3.5]]]},
        {"b": np.array(["a\0b", "ü"], object)},
        {"c": []},
    ],
    ids=["plain", "optional", "none", "initializer", "lists", "objects", "empty sequence"],
)
def test_each_kind_of_value_gives_onnx_runtimes_result(changes):
    feed = {"a": X.reshape(1, 3, 2), "b": np.array(["naïve", ""]), "c": [np.arange(2), np.arange(3)]}
    feed |= {"e": np.array(True), **changes}
    ours, theirs = (module.InferenceSession(PORTS).run(None, feed) for module in (upflow, onnxruntime))
    assert spelled(ours) == spelled(theirs)


@pytest.mark.parametrize("number", range(1, 27), ids=onnx.TensorProto.DataType.Name)
def test_each_element_type_comes_back_as_it_went(number):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    values = np.array(["a", "b"] if dtype.kind == "O" else [-2 if dtype.name.startswith("int") else 2, 1]).astype(dtype)
    session = identity(dtype)
    [result] = session.run(None, {"x": values})
    assert (result.dtype, result.tobytes() if dtype.kind != "O" else list(result)) == (
        dtype,
        values.tobytes() if dtype.kind != "O" else list(values),
    )
    spelling = onnx.TensorProto.DataType.Name(number).lower()
    assert session.get_inputs()[0].type == f"tensor({spelling})"


def test_negative_four_bit_integers_keep_their_value():
    session = upflow.InferenceSession(model("(int4[3] x) => (float[3] y) { y = Cast<to = 1>(x) }"))
    assert_array_equal(session.run(None, {"x": np.array([-8, -1, 7]).astype(ml_dtypes.int4)})[0], [-8, -1, 7])


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(X[0], (2, 3)),
        X.astype(">f4"),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        np.ma.array(X),
        memoryview(X),
        X[:0],
        onnxruntime.OrtValue.ortvalue_from_numpy(X),
    ],
    ids=["fortran", "reversed", "broadcast", "big-endian", "unaligned", "subclass", "buffer", "empty", "OrtValue"],
)
def test_an_input_may_be(add, x):
    assert_array_equal(add.run(None, {"x": x, "y": x})[0], 2 * np.asarray(x))


@pytest.mark.parametrize("count", [3, np.int64(3), np.array(3)])
def test_scalars_go_in_and_come_out_with_rank_zero(count):
    [y] = upflow.InferenceSession(COUNT).run(None, {"count": count, "x": 0.5})
    assert (y.shape, y.dtype, y) == ((), np.float32, 3.5)


def test_outputs_are_chosen_by_name():
    session, feed = upflow.InferenceSession(CHAIN), {"x": np.zeros(1, np.float32)}
    assert session.run(["negative", "out", "negative"], feed) == [0, 1, 0]
    assert session.run([], feed) == session.run(output_names=None, input_feed=feed) == [1, 0]
    assert session.run(("out",), feed) == [1]


def test_an_output_is_the_users_own_and_outlives_the_session():
    session = upflow.InferenceSession(ADD)
    first, second = (session.run(None, {"x": X, "y": y})[0] for y in (X, -X))
    first += 1
    del session
    gc.collect()
    assert_array_equal(first, 2 * X + 1)
    assert_array_equal(second, 0)


def test_a_run_lets_go_of_its_inputs(add):
    x = X.copy()
    watcher = weakref.ref(x)
    add.run(None, {"x": x, "y": x})
    del x
    assert watcher() is None


def test_a_run_copies_neither_its_inputs_nor_its_output():
    device = upflow.Device("cpu", runtime=upflow.Runtime())
    x = np.ones((1 << 18, 3), np.float32)
    [z] = upflow.InferenceSession(ADD, device=device).run(None, {"x": x, "y": x})
    assert not z.flags.owndata
    assert z.nbytes <= device.memory().live_bytes <= device.memory().peak_bytes < 1.5 * z.nbytes


def test_threads_share_a_session(add):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: add.run(None, {"x": X, "y": X * n})[0], range(200)))
    assert_array_equal(results, [X * (n + 1) for n in range(200)])


def test_intermediates_are_fetched_by_name():
    feed = {"x": np.array([2], np.float32)}
    with pytest.raises(upflow.InvalidArgumentError, match=r'no output "hidden", only out, negative.*extra_outputs'):
        upflow.InferenceSession(CHAIN).run(["hidden"], feed)
    for session in (
        upflow.InferenceSession(CHAIN, extra_outputs=["hidden"]),
        upflow.InferenceSession(CHAIN, all_outputs=True),
    ):
        assert [port.name for port in session.get_outputs()] == ["out", "negative", "hidden"]
        assert_allclose(session.run(["hidden", "out"], feed), np.exp([[2], [1]]), rtol=1e-6)


def test_a_precompiled_file_builds_nothing(tmp_path):
    path = tmp_path / "digits.upflow"
    upflow.compile(DIGITS / "model.onnx", path, device="cpu")
    without_cache = upflow.Device("cpu", runtime=upflow.Runtime(cache_dir=""))
    session = upflow.InferenceSession(path, device=without_cache)
    expected = upflow.InferenceSession(DIGITS / "model.onnx").run(None, IMAGE)
    assert_array_equal(session.run(None, IMAGE), expected)
    assert session.build_stats().kernels_built == 0
    with pytest.raises(upflow.Error, match="precompiled"):
        upflow.InferenceSession(path.read_bytes())
    assert_array_equal(upflow.InferenceSession(path.read_bytes(), allow_precompiled=True).run(None, IMAGE), expected)
    assert session.get_modelmeta() == upflow.InferenceSession(DIGITS / "model.onnx").get_modelmeta()


def test_external_data_of_bytes_needs_its_folder(tmp_path):
    proto = onnx.load(DIGITS / "model.onnx")
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    source = (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(upflow.Error, match="external"):
        upflow.InferenceSession(source)
    result = upflow.InferenceSession(source, external_data_dir=tmp_path).run(None, IMAGE)
    assert_array_equal(result, upflow.InferenceSession(DIGITS / "model.onnx").run(None, IMAGE))


def kernels(session) -> list[dict]:
    return [kernel for graph in session.describe()["kernel_graphs"] for kernel in graph["kernels"]]


@pytest.mark.parametrize("module", [upflow, onnxruntime])
@pytest.mark.filterwarnings("ignore:ONNX Runtime's SessionOptions")
class TestOptionsOfEitherPackage:
    def test_threads_and_optimization(self, module):
        options = module.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_reuse = False
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
        plain = upflow.InferenceSession(DIGITS / "model.onnx", sess_options=options)
        fused = upflow.InferenceSession(DIGITS / "model.onnx")
        assert plain.get_session_options() is options
        assert plain.device.runtime is not fused.device.runtime
        assert len(kernels(plain)) > len(kernels(fused))
        options.intra_op_num_threads = 5000
        with pytest.raises(upflow.InvalidArgumentError, match="threads is 5000"):
            upflow.InferenceSession(ADD, options)

    def test_fallback_can_be_forbidden(self, module):
        options = module.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        with pytest.raises(upflow.UnsupportedError, match="StringConcat"):
            upflow.InferenceSession(STRINGS, options, device="ascend-emu")

    def test_a_profile_is_written(self, module, tmp_path):
        options = module.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
        session = upflow.InferenceSession(ADD, options)
        assert not list(tmp_path.iterdir())
        del session
        assert len(list(tmp_path.glob("trace_*.json"))) == 1

    def test_terminate(self, module):
        options = module.RunOptions()
        options.terminate = True
        with pytest.raises(upflow.CancelledError):
            upflow.InferenceSession(COUNT).run(None, FOREVER, options)


STRINGS = model("(string[1] x) => (string[1] y) { y = StringConcat(x, x) }")


def test_providers_that_are_missing_are_skipped_with_a_warning(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CANNExecutionProvider", "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="is skipped") as warnings:
        session = upflow.InferenceSession(ADD, providers=providers)
    assert [warning.filename for warning in warnings] == [__file__] * 2
    assert session.get_providers() == upflow.get_available_providers() == ["CPUExecutionProvider"]


def test_the_cann_provider_is_an_ascend_card(monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(BUILD / "lib/upflow/ascend-emu/910B4"))
    session = upflow.InferenceSession(ADD, None, ["CANNExecutionProvider"], [{"device_id": 1}])
    assert session.device.name == "ascend:1"
    assert session.get_providers() == upflow.get_available_providers()
    assert_array_equal(session.run(None, {"x": X, "y": X})[0], 2 * X)


def test_placements_send_nodes_to_other_devices():
    proto = onnx.load_from_string(CHAIN)
    proto.graph.node[0].name = "npu/neg"
    session = upflow.InferenceSession(proto, device="cpu", placements={"npu/": "ascend-emu"})
    timings = session.profile({"x": np.ones(4, np.float32)})
    assert [entry["device"][:10] for entry in timings if entry["ops"] == "Neg"] == ["ascend-emu"]
    assert "cpu" in {entry["device"] for entry in timings}


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        ({"x": X}, ValueError, r'input "y" is missing; the model takes float32\[rows, 3\]'),
        ({"x": X, "y": X, "w": X}, ValueError, 'no input "w", only x, y'),
        ({"x": X, "y": X.astype(np.float64)}, ValueError, r'"y" is float64\[2, 3\], but the model takes float32'),
        ({"x": X, "y": X[[0, 1, 0]]}, ValueError, "needs them equal"),
        ({"x": X, "y": [[1], [2, 3]]}, ValueError, 'input "y": the lists do not form an array'),
        ({"x": X, "y": "text"}, ValueError, 'input "y": expected numbers for float32'),
        ({"x": X, "y": {}}, ValueError, 'input "y": expected numbers .* dict'),
        ({"x": X, "y": np.array([1], object)}, ValueError, 'input "y": .* must hold strings, but holds int'),
        ({"x": X, "y": np.zeros(1, "M8[s]")}, NotImplementedError, 'input "y": ONNX has no element type'),
        ([X, X], TypeError, "input_feed must map"),
    ],
)
def test_a_wrong_feed_is_explained(add, feed, error, message):
    with pytest.raises(error, match=message):
        add.run(None, feed)


def test_a_list_never_loses_a_value_to_an_integer_type():
    with pytest.raises(upflow.InvalidArgumentError, match=r"int64 cannot hold the value 1\.5"):
        upflow.InferenceSession(LOOKUP).run(None, {"ids": [[1.5]]})
    with pytest.raises(upflow.InvalidArgumentError, match="uint8 cannot hold the value -1"):
        identity(np.uint8).run(None, {"x": [3, -1]})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"path_or_bytes": "absent.onnx"}, upflow.NotFoundError, "absent.onnx"),
        ({"path_or_bytes": "absent\udcff.onnx"}, upflow.NotFoundError, "absent\udcff.onnx"),
        ({"path_or_bytes": f"{DIGITS}/model.onnx\0"}, upflow.InvalidArgumentError, "NUL"),
        ({"path_or_bytes": b"rubbish"}, upflow.InvalidModelError, "damaged"),
        ({"path_or_bytes": 3}, TypeError, "not int"),
        ({"device": "tpu"}, upflow.NotFoundError, 'no device "tpu"'),
        ({"device": 0}, TypeError, "named by a string"),
        ({"providers": "CPUExecutionProvider"}, ValueError, "must be a list"),
        ({"sess_options": ["CPUExecutionProvider"]}, TypeError, "must be a SessionOptions"),
        ({"extra_outputs": "z"}, TypeError, "must be a list"),
        ({"extra_outputs": ["nothing"]}, upflow.Error, "nothing"),
    ],
)
def test_a_wrong_load_is_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        upflow.InferenceSession(**{"path_or_bytes": ADD, **arguments})


def test_a_failed_run_raises_its_own_kind_of_error_and_spoils_nothing():
    session = upflow.InferenceSession(LOOKUP)
    with pytest.raises(upflow.OutOfRangeError, match="Gather") as caught:
        session.run(None, {"ids": [[4]]})
    assert repr(pickle.loads(pickle.dumps(caught.value))) == repr(caught.value)
    assert session.run(None, {"ids": [[3]]}) == [13]


def test_the_memory_limit_is_a_memory_error():
    device = upflow.Device("cpu", runtime=upflow.Runtime(memory_limit=1 << 20))
    x = np.ones((1 << 18, 3), np.float32)
    with pytest.raises(MemoryError, match="limit"):
        upflow.InferenceSession(ADD, device=device).run(None, {"x": x, "y": x})


def test_logs_reach_logging(caplog, tmp_path, monkeypatch):
    monkeypatch.setenv("UPFLOW_CACHE_DIR", str(tmp_path))  # A cached plan has no details to tell.
    with caplog.at_level(logging.DEBUG, "upflow"):
        upflow.InferenceSession(STRINGS, device="ascend-emu")
    assert {record.name for record in caplog.records} == {"upflow"}
    assert [record.levelname for record in caplog.records if "falls back" in record.message] == ["WARNING"]
    assert "DEBUG" in {record.levelname for record in caplog.records}


def test_the_cache_is_described_and_cleared(tmp_path):
    runtime = upflow.Runtime(cache_dir=tmp_path)
    assert upflow.InferenceSession(ADD, device=upflow.Device("cpu", runtime=runtime)).build_stats().kernels_built == 1
    assert runtime.describe_cache()["entries"] > 0
    runtime.clear_cache()
    assert runtime.describe_cache()["entries"] == 0
