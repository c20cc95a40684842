"""With no card to time, the measure of speed is what a run waits for, copies and converts."""

import ctypes
import logging
from functools import cache

import numpy as np
import onnx
import pytest
from command_line import BUILD, Upflow
from narrow_networks import NETWORKS, Network
from steady_run import COUNTERS, steady_run

import upflow

FLOAT32_TOLERANCE, FLOAT16_TOLERANCE = 1e-5, 4e-3  # As fractions of the largest output.


@cache
def case(name):
    model, feeds = NETWORKS[name]()
    return model, feeds, upflow.InferenceSession(model, device="reference").run(None, feeds)


def assert_close(outputs, expected, tolerance):
    for got, exact in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, exact, rtol=0, atol=tolerance * np.abs(exact).max(), strict=True)


def checked_run(name, root, **options):
    model, feeds, expected = case(name)
    run = steady_run(model, feeds, root, **options)
    assert_close(run.outputs, expected, FLOAT16_TOLERANCE if options.get("precision") == "fp16" else FLOAT32_TOLERANCE)
    return run


def kernels(plan):
    return [kernel for graph in plan["kernel_graphs"] for kernel in graph["kernels"]]


@pytest.mark.parametrize("root", ["310P3", "310P3-cann8.1"])
@pytest.mark.parametrize("name", NETWORKS)
def test_at_fp16_the_310p_replays_a_model_with_one_wait_and_converts_no_weight(name, root):
    run = checked_run(name, root, precision="fp16")
    assert [run.counts[key] for key in ("calls", "replays", "waits", "of_weights")] == [0, 1, 1, 0]
    model = case(name)[0]
    casts = [kernel for kernel in kernels(run.plan) if kernel["ops"] == "Cast"]
    assert len(casts) <= len(model.graph.input) + len(model.graph.output)


@pytest.mark.parametrize("root", ["310B4", "910B4", "910B4-cann8.1", "950"])
@pytest.mark.parametrize("name", ["efficientnet", "bert", "gpt2"])
def test_the_other_chips_run_them_at_fp16_with_one_wait(name, root):
    assert checked_run(name, root, precision="fp16").counts["waits"] == 1


@pytest.mark.parametrize("name", ["resnet50", "bert"])
def test_the_310b_keeps_float32_on_the_card(name):
    assert checked_run(name, "310B4").counts["waits"] == 1


@pytest.mark.parametrize(
    ("root", "precision", "layouts", "casts"),
    [("910B4", "exact", 2, 0), ("910B4", "fp16", 2, 2), ("310P3", "fp16", 4, 2)],
)
@pytest.mark.parametrize("name", ["resnet50", "densenet"])
def test_a_compiled_chain_converts_its_layout_only_at_its_ends(name, root, precision, layouts, casts):
    counts = checked_run(name, root, path="compiled", precision=precision).counts
    assert counts["layouts"] <= layouts
    assert (counts["casts"], counts["of_weights"]) == (casts, 0)


def test_on_the_compiled_path_only_filters_in_groups_are_converted_in_a_run():
    counts = checked_run("efficientnet", "910B4", path="compiled").counts
    assert (counts["layouts"], counts["of_weights"]) == (2 + 2, 2)


def test_prebuilt_convolutions_convert_inside_each_call():
    counts = checked_run("resnet50", "910B4").counts
    assert (counts["layouts"], counts["of_weights"]) == (3 * 53 + 2, 53)


@pytest.fixture
def control():
    library = ctypes.CDLL(str(BUILD / "lib/upflow/ascend-emu/310P3/lib64/libupflow_emulator_control.so"))
    yield library
    library.upflow_emu_reset()


def test_the_load_compiles_the_whole_chain(control):
    model, feeds, _ = case("densenet")
    device = upflow.Device("ascend-emu:310P3", {"path": "compiled", "precision": "fp16"})
    session = upflow.InferenceSession(model, device=device, fallback=False)
    control.upflow_emu_reset()
    session.run(None, feeds)
    assert control.upflow_emu_calls_of(b"aclopCompile") == 0 < control.upflow_emu_calls_of(b"aclopExecuteV2")


@pytest.mark.parametrize(
    ("path", "function"),
    [("compiled", b"aclopCompile"), ("prebuilt", b"aclnnConvolutionGetWorkspaceSize"), ("prebuilt", b"aclnnAddmm")],
)
def test_operands_in_private_layouts_survive_a_refusal_after_the_load(control, path, function):
    model, feeds, expected = case("efficientnet")
    device = upflow.Device(
        "ascend-emu:310P3", {"path": path, "precision": "fp16"}, runtime=upflow.Runtime(cache_dir="")
    )
    session = upflow.InferenceSession(model, device=device)
    control.upflow_emu_refuse(function, 161002)
    assert_close(session.run(None, feeds), expected, FLOAT16_TOLERANCE)


@pytest.mark.parametrize("name", ["efficientnet", "wavenet"])
def test_aclnn_takes_over_a_blocked_chain_that_the_compiler_refuses(name):
    control = ctypes.CDLL(str(BUILD / "lib/upflow/ascend-emu/910B4/lib64/libupflow_emulator_control.so"))
    model, feeds, expected = case(name)
    device = upflow.Device("ascend-emu", {"path": "compiled"}, runtime=upflow.Runtime(cache_dir=""))
    session = upflow.InferenceSession(model, device=device, fallback=False)
    control.upflow_emu_reset()
    control.upflow_emu_refuse(b"aclopCompile", 500002)
    outputs = session.run(None, feeds)
    waits = control.upflow_emu_calls_of(b"aclrtSynchronizeStream")
    control.upflow_emu_reset()
    assert_close(outputs, expected, FLOAT32_TOLERANCE)
    assert waits == 1


@pytest.mark.parametrize(("name", "path"), [("bert", "prebuilt"), ("gpt2", "compiled")])
def test_inspect_counts_as_the_emulator_does(tmp_path, name, path):
    model, feeds, _ = case(name)
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **feeds)
    command = ("inspect", tmp_path / "model.onnx", "--inputs", tmp_path / "inputs.npz", "--device", "ascend-emu")
    [shown] = Upflow().json(*command, "--option", f"path={path}")["steady_run"]
    counts = steady_run(model, feeds, "910B4", path=path).counts
    assert {key: shown[key] for key in COUNTERS} == {key: counts[key] for key in COUNTERS}
    operators = steady_run(model, feeds, "910B4", path=path, capture="off").counts["calls"]
    assert shown["calls"] + shown["replayed_calls"] == operators > 0


@pytest.mark.parametrize("name", ["resnet50", "efficientnet", "bert"])
def test_at_exact_the_310p_leaves_a_model_to_the_cpu_and_names_the_option(caplog, name):
    with caplog.at_level(logging.WARNING, "upflow"):
        model, feeds, expected = case(name)
        caplog.clear()
        run = steady_run(model, feeds, "310P3", fallback=True)
    assert_close(run.outputs, expected, FLOAT32_TOLERANCE)
    assert run.counts["waits"] == 0
    assert {kernel["device"] for kernel in kernels(run.plan)} == {"cpu"}
    [line] = caplog.messages
    assert "all of the model falls back to cpu" in line
    assert "precision=fp16" in line


def test_only_islands_without_products_follow_their_neighbours_to_the_cpu():
    net = Network()

    def declined(x):
        return net.op("MaxPool<kernel_shape = [1]>", x, outputs=2).split(",")

    first, where = declined(net.linear("x", 8, 8))
    second, again = declined(net.op("Neg", first))
    model = net.model("float[1, 2, 8] x", net.linear(second, 8, 8), where, again)
    plan = upflow.InferenceSession(model, device="ascend-emu").describe()
    assert sorted(fallback["op"] for fallback in plan["fallbacks"]) == ["MaxPool", "MaxPool", "Neg"]
    assert [kernel["ops"] for kernel in kernels(plan) if kernel["device"] == "ascend-emu"] == ["MatMul+Add"] * 2
