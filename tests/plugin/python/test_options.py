"""No option that could change a result or a limit is dropped in silence."""

import os
import sys
import threading
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import BUILD
from numpy.testing import assert_allclose, assert_array_equal
from python_models import ADD, COUNT, FOREVER, model

import upflow

RANDOM = np.random.default_rng(0)
# Large enough for its plan to be cached.
W = RANDOM.standard_normal((512, 1024), np.float32)
X = RANDOM.standard_normal((2, 512), np.float32)
EXACT = X.astype(np.float64) @ W


def product() -> onnx.ModelProto:
    proto = onnx.load_from_string(model("(float[batch, 512] x) => (float[batch, 1024] y) { y = MatMul(x, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return proto


def options_after(method: str, *arguments) -> upflow.SessionOptions:
    options = upflow.SessionOptions()
    getattr(options, method)(*arguments)
    return options


@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, onnxruntime.OrtValue.ortvalue_from_numpy])
def test_an_added_initializer_is_used_whatever_the_cache_holds(wrap):
    for factor in (1, 2, 3, 1):
        options = None if factor == 1 else options_after("add_initializer", "w", wrap(factor * W))
        assert_allclose(upflow.InferenceSession(product(), options).run(None, {"x": X})[0], factor * EXACT, atol=1e-3)


@pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)
def test_models_share_options_with_initializers_that_only_some_have(engine, tmp_path):
    options, value = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(-W)
    for name in ("w", "of_another_model"):
        options.add_initializer(name, value)
    onnx.save(product(), tmp_path / "model.onnx")
    assert_allclose(engine.InferenceSession(tmp_path / "model.onnx", options).run(None, {"x": X})[0], -EXACT, atol=1e-3)
    negation = model("(float[2, 512] x) => (float[2, 512] y) { y = Neg(x) }")
    assert_array_equal(engine.InferenceSession(negation, options).run(None, {"x": X})[0], -X)


def test_external_initializers_need_no_file_and_are_read_once(tmp_path):
    onnx.save(product(), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    given = -W
    session = upflow.InferenceSession(
        tmp_path / "model.onnx", options_after("add_external_initializers", ["w"], [given])
    )
    given[:] = 0
    assert_allclose(session.run(None, {"x": X})[0], -EXACT, atol=1e-3)


def test_external_data_may_come_from_memory(tmp_path):
    onnx.save(product(), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    options = options_after("add_external_initializers_from_files_in_memory", ["weights"], [-W], [W.nbytes])
    session = upflow.InferenceSession((tmp_path / "model.onnx").read_bytes(), options)
    assert_allclose(session.run(None, {"x": X})[0], -EXACT, atol=1e-3)


@pytest.mark.parametrize("way", ["plain", "from external data", "to external data", "replaced"])
def test_the_optimized_model_is_one_that_onnx_runtime_loads(tmp_path, monkeypatch, way):
    (tmp_path / "out").mkdir()
    onnx.save(product(), tmp_path / "model.onnx", save_as_external_data=way == "from external data")
    options = upflow.SessionOptions(optimized_model_filepath=str(tmp_path / "out/saved.onnx"))
    if way == "to external data":
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "data")
    if way == "replaced":
        options.add_initializer("w", -W)
    monkeypatch.setitem(sys.modules, "onnx", None)
    for _ in range(2):
        ours = upflow.InferenceSession(tmp_path / "model.onnx", options).run(None, {"x": X})
    theirs = onnxruntime.InferenceSession(options.optimized_model_filepath).run(None, {"x": X})
    assert_allclose(theirs, ours, atol=1e-3)
    assert [file.stat().st_size for file in tmp_path.glob("out/data")] == [W.nbytes] * (way == "to external data")


def test_the_optimized_model_may_take_the_place_of_its_source(tmp_path):
    """Its weights lie in a body and in a node, are narrower than a byte, and have no stated length."""
    proto = onnx.load_from_string(
        model("""(bool c) => (float[3] y) <float s = {2}> { y = If(c) <
            then_branch = t () => (float[3] a) { a = DequantizeLinear(q, s) },
            else_branch = e () => (float[3] b) { b = Constant<value = float[3] {0, 0, 0}>() }> }""")
    )
    yes, no = (attribute.g for attribute in proto.graph.node[0].attribute)
    yes.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [3], b"\x21\x0f", raw=True))
    no.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([4, 5, 6])))
    (tmp_path / "data").write_bytes(b"\x21\x0f.." + np.float32([4, 5, 6]).tobytes())
    for offset, tensor in [(0, yes.initializer[0]), (4, no.node[0].attribute[0].t)]:
        onnx.external_data_helper.set_external_data(tensor, "data", offset)
        tensor.ClearField("raw_data")
    path = tmp_path / "model.onnx"
    path.write_bytes(proto.SerializeToString())
    options = upflow.SessionOptions(optimized_model_filepath=path)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "data")
    options.add_session_config_entry("session.optimized_model_external_initializers_min_size_in_bytes", "1")
    upflow.InferenceSession(path, options)
    assert (tmp_path / "data").read_bytes() == b"\x21\x0f"
    for session in (upflow.InferenceSession(path), onnxruntime.InferenceSession(path)):
        assert [session.run(None, {"c": np.array(c)})[0].tolist() for c in (True, False)] == [[2, 4, -2], [4, 5, 6]]


def test_the_optimized_model_gets_no_file_from_outside_the_models_folder(tmp_path):
    """The load does not read a branch that is never taken."""
    proto = onnx.load_from_string(
        model("""(float[1] x) => (y) <bool c = {1}> { y = If(c) <
            then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Add(x, w) }> }""")
    )
    weight = proto.graph.node[0].attribute[1].g.initializer.add(name="w", data_type=1, dims=[1], data_location=1)
    weight.external_data.add(key="location", value="link")
    (tmp_path / "in").mkdir()
    (tmp_path / "private").write_bytes(bytes(4))
    (tmp_path / "in/link").symlink_to(tmp_path / "private")
    (tmp_path / "in/model.onnx").write_bytes(proto.SerializeToString())
    options = upflow.SessionOptions(optimized_model_filepath=tmp_path / "out.onnx")
    with pytest.raises(upflow.InvalidModelError, match='"link" is no file in the folder'):
        upflow.InferenceSession(tmp_path / "in/model.onnx", options)


def test_the_optimized_model_may_be_an_ort_file_and_come_from_one(tmp_path):
    source = product()
    for name in ("first.ort", "copy.ort", "back.onnx"):
        options = upflow.SessionOptions(optimized_model_filepath=tmp_path / name)
        if name == "first.ort":
            options.add_initializer("w", -W)
        assert_allclose(upflow.InferenceSession(source, options).run(None, {"x": X})[0], -EXACT, atol=1e-3)
        source = tmp_path / name
        assert (source.read_bytes()[4:8] == b"ORTM") == name.endswith(".ort")
        assert_allclose(onnxruntime.InferenceSession(source).run(None, {"x": X})[0], -EXACT, atol=1e-3)


def test_the_optimized_model_may_go_into_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        upflow.InferenceSession(ADD, upflow.SessionOptions(optimized_model_filepath=tmp_path / "pipe"))
        assert pipe.read() == ADD


def test_the_writer_of_an_ort_file_has_no_telemetry_and_no_module_of_the_working_folder(tmp_path, monkeypatch):
    """A mock of ONNX Runtime says what it was imported with."""
    for folder, telling in [("site", "os.environ.get('ORT_DISABLE_TELEMETRY')"), ("work", "'the working folder'")]:
        (tmp_path / folder / "onnxruntime").mkdir(parents=True)
        (tmp_path / folder / "onnxruntime/__init__.py").write_text(f"import os\nraise SystemExit(repr({telling}))")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path / "site"), *sys.path])
    monkeypatch.chdir(tmp_path / "work")
    with pytest.raises(upflow.Error, match=r"could not write .*: '1'$"):
        upflow.InferenceSession(ADD, upflow.SessionOptions(optimized_model_filepath="add.ort"))


def test_an_initializer_is_replaced_in_a_body_and_as_a_default():
    source = model("""(bool c, float[1] d) => (float[1] y) <float[1] d = {1}> {
        y = If(c) <then_branch = t () => (float[1] a) <float[1] k = {10}> { a = Add(d, k) },
                   else_branch = e () => (float[1] b) { b = Neg(d) }> }""")
    options = options_after("add_external_initializers", ["d", "k"], [np.float32([2]), np.float32([20])])
    assert upflow.InferenceSession(source, options).run(None, {"c": True}) == [22]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_external_initializers", (["v"], [W]), 'no dense initializer "v"'),
        ("add_initializer", ("w", W[:1]), r"float32\[512, 1024\], but its replacement is float32\[1, 1024\]"),
        ("add_initializer", ("w", W.astype(np.float16)), "its replacement is float16"),
        ("add_free_dimension_override_by_name", ("batch", -1), "below 0"),
        ("add_external_initializers_from_files_in_memory", (["../w"], [b"1"], [1]), "outside the folder"),
        ("add_session_config_entry", ("session.layer_assignment_settings", "cpu(a)"), "layer_assignment_settings"),
        ("add_session_config_entry", ("session.save_model_format", "TFLite"), 'takes "ONNX" or "ORT"'),
        ("set_load_cancellation_flag", (True,), "cancelled"),
        ("set_provider_selection_policy_delegate", (print,), "delegate"),
        ("register_custom_ops_library", ("libops.so",), "execution provider"),
        ("add_session_config_entry", ("session.gqa_value_layout", "BNHS"), "gqa_value_layout"),
        ("add_session_config_entry", ("session.disable_cpu_ep_fallback", "true"), 'takes "0" or "1"'),
    ],
)
def test_what_cannot_be_honoured_is_refused(method, arguments, message):
    with pytest.raises(upflow.Error, match=message):
        upflow.InferenceSession(product(), options_after(method, *arguments))


@pytest.mark.parametrize(("kind", "axis"), [("name", "batch"), ("denotation", "data_batch")])
def test_a_fixed_extent_is_shown_and_enforced(kind, axis):
    upflow.InferenceSession(product())
    session = upflow.InferenceSession(product(), options_after(f"add_free_dimension_override_by_{kind}", axis, 2))
    assert [port.shape for port in session.get_inputs() + session.get_outputs()] == [[2, 512], [2, 1024]]
    with pytest.raises(upflow.InvalidArgumentError, match=r"takes float32\[2, 512\]"):
        session.run(None, {"x": X[:1]})


@pytest.mark.parametrize("module", [upflow, onnxruntime])
@pytest.mark.parametrize("key", ["session.set_denormal_as_zero", "session.intra_op_thread_affinities"])
def test_an_entry_without_effect_is_named(module, key):
    options = module.SessionOptions()
    options.add_session_config_entry(key, "1")
    with pytest.warns(UserWarning) as caught:
        upflow.InferenceSession(ADD, options)
    assert key in str(caught[0].message)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ({"sess_options": options_after("add_session_config_entry", "session.invented", "1")}, "session.invented"),
        ({"sess_options": options_after("__setattr__", "intra_op_threads", 1)}, "intra_op_threads"),
        ({"sess_options": onnxruntime.SessionOptions()}, "initializers"),
        ({"providers": [("CANNExecutionProvider", {"device_id": 1})], "device": "cpu"}, "device_id"),
        ({"provider": "CPUExecutionProvider"}, "provider"),
    ],
)
def test_a_setting_without_effect_is_named_at_the_callers_line(arguments, word):
    with pytest.warns(UserWarning, match=word) as caught:
        upflow.InferenceSession(ADD, **arguments)
    assert caught[0].filename == __file__


def test_threads_that_a_device_overrides_are_named():
    with pytest.warns(UserWarning, match="intra_op_num_threads"):
        upflow.InferenceSession(ADD, upflow.SessionOptions(intra_op_num_threads=1), device=upflow.Device("cpu"))


def test_what_only_tunes_onnx_runtime_passes_quietly():
    options = options_after("add_session_config_entry", "session.intra_op.allow_spinning", "0")
    options.enable_mem_reuse, options.logid = False, "mine"
    options.intra_op_num_threads = options.inter_op_num_threads = -1
    providers = ["AzureExecutionProvider", ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        session = upflow.InferenceSession(ADD, options, providers, disabled_optimizers=["GeluFusion"])
    assert session.device is upflow.InferenceSession(ADD, device="cpu").device


def test_a_misspelt_run_option_is_noticed():
    with pytest.raises(AttributeError, match="time_out"):
        upflow.RunOptions().time_out = 1
    with pytest.warns(UserWarning, match="memory.shrink"):
        upflow.RunOptions().add_run_config_entry("memory.shrink", "cpu:0")


@pytest.mark.parametrize("way", ["session", "run"])
def test_memory_goes_back_after_a_run_if_asked(way):
    device, run_options = upflow.Device("cpu", runtime=upflow.Runtime()), upflow.RunOptions()
    if way == "run":
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    source = model("(float[n] x) => (float[1] y) { s = Softmax(x)  y = ReduceMax(s) }")
    session = upflow.InferenceSession(source, upflow.SessionOptions(enable_cpu_mem_arena=way == "run"), device=device)
    session.run(None, {"x": W.ravel()}, run_options)
    assert device.memory().cached_bytes < W.nbytes <= device.memory().peak_bytes


def test_onnx_runtimes_run_options_terminate_a_run_that_has_begun():
    session, options = upflow.InferenceSession(COUNT), onnxruntime.RunOptions()
    future = session.submit(None, FOREVER, options)
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(upflow.CancelledError):
        session.run(None, FOREVER, options)
    assert isinstance(future.exception(), upflow.CancelledError)


def test_adapters_that_onnx_runtimes_run_options_may_hide_are_named():
    session = upflow.InferenceSession(model("(float[1] lora) => (float[1] y) <float[1] lora = {0}> { y = Neg(lora) }"))
    with pytest.warns(UserWarning, match="adapters"):
        session.run(None, {}, onnxruntime.RunOptions())


@pytest.fixture
def on_cann(monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(BUILD / "lib/upflow/ascend-emu/910B4"))
    return lambda **options: upflow.InferenceSession(product(), providers=[("CANNExecutionProvider", options)])


@pytest.mark.parametrize(("mode", "least", "most"), [("must_keep_origin_dtype", 0, 1e-5), ("force_fp16", 2e-5, 4e-3)])
def test_canns_precision_mode_applies(on_cann, mode, least, most):
    session = on_cann(precision_mode=mode, npu_mem_limit=2**64 - 1)
    assert least < np.abs(session.run(None, {"x": X})[0] - EXACT).max() / np.abs(EXACT).max() < most
    assert session.get_provider_options()["CANNExecutionProvider"]["precision_mode"] == mode


def test_canns_memory_limit_applies(on_cann):
    with pytest.raises(MemoryError, match="limit"):
        on_cann(npu_mem_limit=W.nbytes // 4)


@pytest.mark.parametrize("options", [{"hue": "red"}, {"precision_mode": "some"}, {"npu_mem_limit": "2GB"}], ids=str)
def test_a_wrong_option_of_cann_is_refused(on_cann, options):
    with pytest.raises(upflow.InvalidArgumentError, match=next(iter(options))):
        on_cann(**options)


def test_of_the_options_of_canns_graph_engine_only_a_dump_is_named(on_cann):
    with pytest.warns(UserWarning, match="here: dump_graphs$") as caught:
        assert_array_equal(
            on_cann(dump_graphs=True, dump_om_model=False, enable_cann_graph=True).run(None, {"x": 0 * X})[0], 0
        )
    assert caught[0].filename == __file__
