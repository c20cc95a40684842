"""Repositories: completed and refused configurations, files, parameters and memory."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from command_line import BUILD
from python_models import ADD, COUNT, LOOKUP, model, zip_map
from triton_server import parameters, serve, tensor
from tritonclient.utils import InferenceServerException

ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)
NEGATE = model("(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
FIXED = model("(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
# The Ascend backend leaves strings to the host.
SPELL = model("(int64[n, 1] x) => (string[n, 1] y) { y = Cast<to = 8>(x) }")


X, Y = tensor("input", "x"), tensor("output", "y")
BATCHED = "max_batch_size: 8\n"


def completed(server, name):
    config = server.client.get_model_config(name).config
    ports = {port.name: list(port.dims) for port in (*config.input, *config.output)}
    return config.max_batch_size, config.HasField("dynamic_batching"), ports


@pytest.mark.parametrize("config", [None, ""], ids=["no file", "only the backend"])
def test_a_configuration_is_completed_from_the_model(server, config):
    name = server.load(ADD, config)
    assert completed(server, name) == (4, True, {"x": [3], "y": [3], "z": [3]})
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS, "y": ROWS})["z"], 2 * ROWS)


@pytest.mark.parametrize(
    ("source", "config", "expected"),
    [
        (FIXED, "", (0, False, {"x": [2, 3], "y": [2, 3]})),
        (COUNT, "", (0, False, {"count": [1], "x": [1], "y": [1]})),
        (LOOKUP, "max_batch_size: 16", (16, True, {"ids": [-1], "values": [-1]})),
        (LOOKUP, "max_batch_size: 1", (1, False, {"ids": [-1], "values": [-1]})),
        (NEGATE, X, (4, True, {"x": [3], "y": [3]})),
        (NEGATE, tensor("input", "x", dims="-1, 3"), (0, False, {"x": [-1, 3], "y": [-1, 3]})),
        (NEGATE, BATCHED + X + Y, (8, False, {"x": [3], "y": [3]})),
        (
            model("(float[n, 3] x, float[3] w) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }"),
            "",
            (4, True, {"x": [3], "y": [3]}),
        ),
    ],
    ids=["fixed", "scalars", "given batch", "batch of 1", "given rows", "given whole", "complete", "default"],
)
def test_completion_keeps_what_is_given_and_batches_what_it_can(server, source, config, expected):
    assert completed(server, server.load(source, config)) == expected


def test_a_port_with_only_the_batch_axis_is_reshaped(server):
    name = server.load(model("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    assert server.infer(name, {"x": np.float32([[1], [2]])})["y"].tolist() == [[-1], [-2]]


def test_a_classifiers_maps_are_served_as_rows(server):
    name = server.load(zip_map(["a", "b", "c"], "(float[n, 3] x)"), None)
    np.testing.assert_array_equal(server.infer(name, {"x": -ROWS})["y"], ROWS)


def accelerator(kind, name):
    return f'optimization {{ execution_accelerators {{ {kind}_execution_accelerator {{ name: "{name}" }} }} }}'


def sequences(text):
    return f"{BATCHED}{X}{Y}sequence_batching {{ {text} }}"


REFUSALS = [
    (NEGATE, BATCHED + tensor("input", "w") + Y, 'has the input "w", but the model\'s are ["x"]'),
    (NEGATE, BATCHED + X + tensor("output", "z"), 'has the output "z", but the model\'s are ["y"]'),
    (ADD, BATCHED + X + tensor("output", "z"), 'needs the input "y"'),
    (NEGATE, BATCHED + tensor("input", "x", "INT32", "3") + Y, '"x" is TYPE_INT32 in the configuration, but TYPE_FP32'),
    (NEGATE, BATCHED + X + tensor("output", "y", "FP16", "3"), '"y" is TYPE_FP16 in the configuration, but TYPE_FP32'),
    (
        NEGATE,
        BATCHED + tensor("input", "x", dims="4") + Y,
        'input "x" is [-1, 4] in the configuration, with the axis of',
    ),
    (NEGATE, BATCHED + tensor("input", "x", dims="-1") + Y, 'input "x" is [-1, -1] in the configuration'),
    (NEGATE, BATCHED + X + tensor("output", "y", dims="3, 1"), 'output "y" is [-1, 3, 1] in the configuration'),
    (NEGATE, X + Y, 'input "x" is [3] in the configuration, but [-1, 3] in the model'),
    (FIXED, BATCHED, 'max_batch_size is 8, but the model\'s input "x" is [2, 3]'),
    (COUNT, tensor("input", "count", "INT64", "2"), 'input "count" is [2] in the configuration, but [] in the model'),
    (NEGATE, BATCHED + tensor("input", "x", more="optional: true") + Y, '"x" is optional in the configuration'),
    (NEGATE, BATCHED + tensor("input", "x", more="allow_ragged_batch: true") + Y, 'gives the input "x" rank 1'),
    (NEGATE, sequences('control_input { name: "go" control { int32_false_true: [0, 1] } }'), 'has the input "go"'),
    (NEGATE, sequences('state { input_name: "x" output_name: "y" data_type: TYPE_FP32 dims: [3] }'), '"x" twice'),
    (model("(float[] x) => (float[] y) { y = Neg(x) }"), "", 'rank of its input "x"'),
    (model("(float[n] x) => (float8e5m2[n] y) { y = Cast<to = 19>(x) }"), "", '"y" is float8'),
    (model("(float[n] x) => (float[n] y) { y = Unheard(x) }"), "", "Unheard"),
    (NEGATE, 'default_model_filename: "other.onnx"', "other.onnx"),
    (NEGATE, 'model_operations { op_library_filename: "libmine.so" }', 'op_library_filename asks for "libmine.so"'),
    (NEGATE, parameters({"device": "abacus"}), 'no device "abacus"'),
    (NEGATE, parameters({"device": "ascend-emu", "option.precision": "rough"}), "rough"),
    (NEGATE, parameters({"backend": "/absent.so"}), "/absent.so"),
    (NEGATE, parameters({"threads": -2}), 'threads is "-2"'),
    (NEGATE, parameters({"intra_op_thread_count": "many"}), 'intra_op_thread_count is "many"'),
    (NEGATE, parameters({"timeout": -1}), "timeout is -1"),
    (NEGATE, parameters({"fallback": "maybe"}), 'fallback is "maybe"'),
    (SPELL, parameters({"device": "ascend-emu", "fallback": "false"}), "Cast"),
]


@pytest.mark.parametrize(("source", "config", "words"), REFUSALS, ids=[words for *_, words in REFUSALS])
def test_what_cannot_be_honoured_is_refused_at_load_by_name(server, source, config, words):
    with pytest.raises(InferenceServerException, match=re.escape(words)):
        server.load(source, config)


def test_a_repository_for_onnx_runtime_needs_only_its_backend_changed(server):
    tuning = {"intra_op_thread_count": 1, "inter_op_thread_count": 0, "execution_mode": 1, "enable_mem_arena": 0}
    tuning |= {"enable_mem_pattern": 1, "memory.enable_memory_arena_shrinkage": "cpu:0", "cudnn_conv_algo_search": 1}
    name = server.load(
        NEGATE,
        f"""platform: "onnxruntime_onnx" {BATCHED} {X} {Y} {parameters(tuning | {"owner": "search team"})}
        dynamic_batching {{ preferred_batch_size: [4] }}
        instance_group {{ kind: KIND_CPU count: 2 }}
        optimization {{ graph {{ level: 2 }} }}
        model_warmup {{
          name: "zeros" batch_size: 2 inputs {{ key: "x" value {{ data_type: TYPE_FP32 dims: [3] zero_data: true }} }}
        }}""",
    )
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS})["y"], -ROWS)
    assert re.findall(f"{name}: Upflow does not read the parameter ([^;]*)", server.log.read_text()) == ["owner"]


@pytest.mark.parametrize(("kind", "accelerator_name"), [("gpu", "tensorrt"), ("cpu", "openvino")])
def test_an_accelerator_is_passed_over_with_a_warning(server, kind, accelerator_name):
    name = server.load(NEGATE, accelerator(kind, accelerator_name))
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS})["y"], -ROWS)
    assert re.search(f"{name}: Upflow does not use the {kind}_.*{accelerator_name}", server.log.read_text())


@pytest.mark.parametrize("device", ["cpu", "example"])
def test_a_plugin_brings_its_operator_and_its_device(server, example_backend, device):
    made = onnx.load_from_string(
        model("(float[n, 3] x, float[n, 3] z) => (float[n, 3] y) { y = org.example.Gap(x, z) }")
    )
    made.opset_import.add(domain="org.example", version=1)
    name = server.load(made.SerializeToString(), parameters({"backend": example_backend, "device": device}))
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS, "z": 3 * ROWS})["y"], 2 * ROWS)


def test_a_sequence_has_an_axis_for_its_items_and_is_not_batched_unasked(server):
    source = model("(seq(float[3]) x) => (float[n] y) { y = ConcatFromSequence<axis = 0>(x) }")
    assert completed(server, server.load(source)) == (0, False, {"x": [-1, 3], "y": [-1]})


def weighty(rows, columns):
    """y = x @ w, and w."""
    weights = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    made = onnx.load_from_string(model(f"(float[n, {rows}] x) => (float[n, {columns}] y) {{ y = MatMul(x, w) }}"))
    made.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return made, weights


def test_an_extent_that_only_an_operator_fixes_may_stay_open(server):
    source = model("(float[n, k] x) => (float[n, m] y) <float[3, 1] w = {1, 1, 1}> { y = MatMul(x, w) }")
    name = server.load(source, BATCHED + tensor("input", "x", dims="-1") + tensor("output", "y", dims="-1"))
    assert server.infer(name, {"x": ROWS})["y"].tolist() == [[3], [12]]


def test_a_model_may_have_a_cache_of_its_own(server, tmp_path):
    server.load(NEGATE, "instance_group { kind: KIND_MODEL }" + parameters({"cache_dir": tmp_path}))
    assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_model_may_be_a_folder_with_external_data(server):
    made, weights = weighty(3, 400)
    name = server.write(b"", None, "1/model.onnx/model.onnx")
    onnx.save(made, server.repository / name / "1/model.onnx/model.onnx", save_as_external_data=True, location="w")
    assert (server.repository / name / "1/model.onnx/w").exists()
    server.client.load_model(name)
    np.testing.assert_allclose(server.infer(name, {"x": ROWS})["y"], ROWS @ weights, atol=1e-5)


def test_the_file_may_have_another_name_and_be_precompiled(server, upflow, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NEGATE)
    upflow("compile", tmp_path / "model.onnx", "--device", "cpu", "--output", tmp_path / "negate.upflow")
    config = 'default_model_filename: "negate.upflow"' + parameters({"device": "cpu"})
    name = server.load(tmp_path / "negate.upflow", config, "1/negate.upflow")
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS})["y"], -ROWS)


def test_each_version_has_its_own_file(server):
    name = server.write(NEGATE, "version_policy { all {} }")
    (server.repository / name / "2").mkdir()
    (server.repository / name / "2/model.onnx").write_bytes(
        model("(float[n, 3] x) => (float[n, 3] y) { y = Add(x, x) }")
    )
    server.client.load_model(name)
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS}, model_version="1")["y"], -ROWS)
    np.testing.assert_array_equal(server.infer(name, {"x": ROWS}, model_version="2")["y"], 2 * ROWS)


def test_the_server_gives_defaults_that_a_model_may_override(tmp_path):
    made, weights = weighty(3, 64)
    (tmp_path / "backends").mkdir()
    (tmp_path / "backends/upflow").symlink_to(BUILD / "lib/triton/upflow")
    defaults = ("device=ascend-emu", "option.precision=fp16", "default-max-batch-size=32")
    flags = (f"--backend-config=upflow,{default}" for default in defaults)
    with serve(tmp_path, *flags, backends=tmp_path / "backends") as server:

        def error_with(overrides, device):
            name = server.load(made.SerializeToString(), parameters(overrides))
            assert f"{name} runs on {device}" in server.log.read_text()
            assert completed(server, name)[0] == 32
            return np.abs(server.infer(name, {"x": ROWS})["y"] - ROWS @ weights).max()

        assert 1e-4 < error_with({}, "ascend-emu") < 0.05
        assert error_with({"option.precision": "exact"}, "ascend-emu") < 1e-5
        assert error_with({"device": "cpu"}, "cpu") < 1e-5


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_instances_share_their_weights_and_unloading_gives_them_back(server, tmp_path, device):
    made, weights = weighty(1024, 16384)
    onnx.save(made, tmp_path / "model.onnx")
    placement = parameters({"device": device})
    # This one stays, and with it the runtime and its allocators.
    server.infer(server.load(weighty(3, 64)[0].SerializeToString(), placement), {"x": ROWS})
    before = server.resident_bytes()
    taken = {}
    for count in (1, 4):
        name = server.load(
            tmp_path / "model.onnx", f"max_batch_size: 1 instance_group {{ count: {count} }} {placement}"
        )
        for answer in [server.send(name, {"x": np.ones((1, 1024), np.float32)}) for _ in range(8)]:
            np.testing.assert_allclose(answer.result()["y"][0], weights.sum(0), atol=1e-3)
        taken[count] = server.resident_bytes() - before
        assert taken[count] > 0.9 * weights.nbytes
        [usage] = server.statistics(name).memory_usage
        assert usage.byte_size == pytest.approx(weights.nbytes if device == "cpu" else 0, rel=0.01)
        server.unload(name)
        assert server.resident_bytes() - before < 0.2 * weights.nbytes
    assert taken[4] - taken[1] < 0.5 * weights.nbytes


def test_an_installation_serves_from_wherever_it_is_moved(tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path / "first"], check=True, capture_output=True)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    listing = subprocess.check_output(["nm", "-Dj", "--defined-only", prefix / "lib/triton/upflow/libtriton_upflow.so"])
    assert {symbol.split(b"_")[0] for symbol in listing.split()} == {b"TRITONBACKEND"}
    with serve(tmp_path, backends=prefix / "lib/triton") as server:
        for config in (None, ""):
            np.testing.assert_array_equal(server.infer(server.load(NEGATE, config), {"x": ROWS})["y"], -ROWS)
        with open(f"/proc/{server.process.pid}/maps") as maps:
            assert f"{BUILD}/lib" not in maps.read()
