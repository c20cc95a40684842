"""The parts of ONNX Runtime's interface that libraries use beside run()."""

import copy
import json
import logging
import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command_line import BUILD, DIGITS
from numpy.testing import assert_array_equal
from python_models import ADD, model

import upflow

X = np.float32([[1, 2, 3]])
FEED = {"x": X, "y": X}
CPU, CANN = "CPUExecutionProvider", "CANNExecutionProvider"
STRINGS = model("(string[1] x) => (string[1] y) { y = StringConcat(x, x) }")
EITHER = pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)
# They serve EPContext models and providers of other memory, which cannot be made.
ABSENT = {
    *("create_sync_stream", "create_v2"),
    *("clear_ep_context_data_read_func", "set_ep_context_data_read_func"),
}


@pytest.mark.parametrize("name", [name for name, kind in vars(onnxruntime).items() if isinstance(kind, type)])
def test_a_class_has_the_members_of_onnx_runtimes(name):
    theirs, ours = getattr(onnxruntime, name), getattr(upflow, name)
    if hasattr(theirs, "__members__"):
        assert {key: int(value) for key, value in theirs.__members__.items()} == ours.__members__
        return
    members = {member for member in dir(theirs) if not member.startswith("_")} - ABSENT
    assert (
        not {member for member in members if not hasattr(ours, member)} - vars(ours).get("__annotations__", {}).keys()
    )


@pytest.mark.parametrize("path", ["ModelPackage.open", "OrtEpContextData"])
def test_what_upflow_lacks_is_refused_by_name(path):
    name, _, method = path.partition(".")
    with pytest.raises(upflow.UnsupportedError, match=name):
        (getattr(getattr(upflow, name), method) if method else getattr(upflow, name))()


@EITHER
def test_ort_values_go_in_and_come_out(engine):
    session, value = engine.InferenceSession(ADD), engine.OrtValue.from_dlpack(X.copy())
    [total] = session.run_with_ort_values(["z"], {"x": value, "y": value})
    assert (total.numpy().tolist(), total.tensor_size_in_bytes(), total.is_tensor()) == ([[2, 4, 6]], 12, True)
    halves = engine.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3C00]), 10)
    assert (halves.data_type(), halves.numpy().tolist()) == ("tensor(float16)", [1])
    assert engine.OrtValue.from_dlpack(total._ortvalue.to_dlpack()).data_ptr() == total.data_ptr()


def test_a_vector_of_values_is_filled_or_written():
    session, value, fetches = upflow.InferenceSession(ADD), upflow.OrtValue.ortvalue_from_numpy(X), []
    session.run_with_ortvaluevector(None, ["x", "y"], [value] * 2, ["z"], fetches, [upflow.OrtDevice.make("cpu", 0)])
    first = fetches[0].numpy()
    session.run_with_ortvaluevector(None, ["x", "y"], [value, fetches[0]], ["z"], fetches, [])
    assert_array_equal(first, 3 * X)


@EITHER
def test_a_profile_has_each_run_and_its_nodes(engine, tmp_path):
    options = engine.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = engine.InferenceSession(ADD, options)
    session.run(None, FEED)
    binding = session.io_binding()
    for name in FEED:
        binding.bind_cpu_input(name, X)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    if engine is upflow:
        assert_array_equal(session.submit(None, FEED).result(), [2 * X])
    else:
        session.run(None, FEED)
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = [event["args"] for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time")]
    assert [(node["op_name"], node["provider"]) for node in nodes] == [("Add", CPU)] * 3
    assert [event["name"] for event in events].count("model_run") == 3
    assert session.get_profiling_start_time_ns() > 0 and engine.InferenceSession(ADD).end_profiling() == ""


def test_set_providers_moves_a_session_or_leaves_it_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(BUILD / "lib/upflow/ascend-emu/910B4"))
    monkeypatch.chdir(tmp_path)
    Path("add.onnx").write_bytes(ADD)
    session = upflow.InferenceSession("add.onnx", providers=[CPU])
    monkeypatch.chdir("/")
    session.set_providers([CANN], [{"device_id": 1}])
    with pytest.raises(upflow.InvalidArgumentError, match="hue"):
        session.set_providers([(CANN, {"hue": "red"})])
    assert (session.device.name, session._model_path) == ("ascend:1", "add.onnx")
    assert session.get_provider_options() == {CANN: {"device_id": "1"}, CPU: {}}
    assert [part.ep_name for part in session.get_provider_graph_assignment_info()] == [CANN]
    assert_array_equal(session.run(None, FEED), [2 * X])
    options = upflow.SessionOptions()
    options.add_provider_for_devices([device for device in upflow.get_ep_devices() if device.ep_name == CPU], {})
    assert upflow.InferenceSession(ADD, options).device.name == "cpu"


class Labelled(upflow.InferenceSession):
    def __init__(self, path):
        super().__init__(path, extra_outputs=iter([]))
        self.label = "digits"


class WithOwnState(upflow.InferenceSession):
    def __getstate__(self):
        return {"path": self._model_path}

    def __setstate__(self, state):
        self.__init__(state["path"])


@pytest.mark.parametrize("kind", [upflow.InferenceSession, Labelled, WithOwnState])
def test_a_session_can_be_pickled(kind):
    session, feed = kind(DIGITS / "model.onnx"), {"image": np.ones((1, 1, 8, 8), np.float32)}
    for twin in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert type(twin) is kind and vars(twin).keys() == vars(session).keys()
        assert_array_equal(twin.run(None, feed), session.run(None, feed))


def test_a_pickled_session_opens_its_devices_again(tmp_path):
    runtime = upflow.Runtime(threads=1, cache_dir=tmp_path)
    card = upflow.Device("ascend-emu", {"precision": "fp16"}, runtime=runtime)
    source = model("(float[16, 16] x) => (y) { a = MatMul(x, x)  y = Neg(a) }")
    session = upflow.InferenceSession(source, device=card, placements={"y": upflow.Device("cpu", runtime=runtime)})
    twin, feed = pickle.loads(pickle.dumps(session)), {"x": np.random.default_rng(0).random((16, 16), np.float32)}
    assert (twin.describe(), twin.device.runtime.describe_cache()["folder"]) == (session.describe(), str(tmp_path))
    assert_array_equal(twin.run(None, feed), session.run(None, feed))
    shared = upflow.InferenceSession(ADD).device
    assert pickle.loads(pickle.dumps(shared)).runtime is shared.runtime


def test_a_seed_repeats_the_numbers_of_nodes_that_have_none(monkeypatch):
    monkeypatch.setattr(upflow._options.PROCESS, "seed", None)
    source = model("""(float[64] x, bool yes) => (a, b, c) <float half = {0.5}> {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)
        c = If(yes) <then_branch = t () => (d) { d = Dropout(x, half, yes) }, else_branch = e () => (n) { n = Neg(x) }>
    }""")
    monkeypatch.setitem(sys.modules, "onnx", None)

    def draw(seed):
        upflow.set_seed(seed)
        return [array.tolist() for array in upflow.InferenceSession(source).run(None, {"x": [1] * 64, "yes": True})]

    first = draw(0)
    assert first == draw(0) and first[0] != first[1] and all(map(list.__ne__, first, draw(2)))


def test_logs_follow_a_sessions_severity_and_reach_a_callback():
    said, logger = [], logging.getLogger("upflow")
    upflow.set_default_logger_callback(lambda severity, *fields: said.append((severity, "falls back" in fields[-1])))
    try:
        for severity in (3, 2):
            upflow.InferenceSession(STRINGS, upflow.SessionOptions(log_severity_level=severity), device="ascend-emu")
    finally:
        upflow.set_default_logger_callback(None)
        logger.setLevel(logging.NOTSET)
    assert said == [(2, True)] and not logger.handlers


class TestTheEnvironment:
    def test_goes_before_providers_but_not_before_a_named_device(self, monkeypatch):
        monkeypatch.setenv("UPFLOW_DEVICE", "ascend-emu")
        session = upflow.InferenceSession(ADD, providers=["CUDAExecutionProvider", CPU])
        assert session.device.name.startswith("ascend-emu")
        assert session.get_providers() == upflow.get_available_providers() == [CANN, CPU]
        assert session.device is upflow.InferenceSession(ADD, device="auto").device is upflow.Op("Neg").device
        assert upflow.InferenceSession(ADD, device="cpu").device.name == "cpu"
        monkeypatch.setenv("UPFLOW_DEVICE", "reference")
        assert upflow.InferenceSession(ADD, providers=[(CANN, {"device_id": 1})]).device.name == "reference"

    def test_goes_before_the_programs_threads(self, monkeypatch):
        one = upflow.InferenceSession(ADD, upflow.SessionOptions(intra_op_num_threads=1))
        monkeypatch.setenv("UPFLOW_THREADS", "1")
        assert upflow.InferenceSession(ADD, upflow.SessionOptions(intra_op_num_threads=3)).device is one.device

    def test_goes_before_a_providers_options(self, monkeypatch):
        monkeypatch.setenv("UPFLOW_DEVICE", "ascend-emu")
        source = model("(float[16, 16] x) => (y) { y = MatMul(x, x) }")
        x = np.random.default_rng(0).random((16, 16), np.float32)

        def error():
            session = upflow.InferenceSession(source, providers=[(CANN, {"precision_mode": "force_fp16"})])
            return np.abs(session.run(None, {"x": x})[0] - x @ x).max()

        assert error() > 1e-4
        monkeypatch.setenv("UPFLOW_OPTIONS", "precision = exact,")
        assert error() < 1e-5

    @pytest.mark.parametrize("providers", [None, [CPU]])
    @pytest.mark.parametrize(
        ("name", "value"),
        [("DEVICE", "tpu"), ("THREADS", "many"), ("THREADS", "5000"), ("OPTIONS", "hue"), ("OPTIONS", "hue=red")],
    )
    def test_is_named_if_it_is_wrong(self, monkeypatch, providers, name, value):
        monkeypatch.setenv(f"UPFLOW_{name}", value)
        with pytest.raises(upflow.Error, match=f"UPFLOW_{name}.*{value}"):
            upflow.InferenceSession(ADD, providers=providers)
