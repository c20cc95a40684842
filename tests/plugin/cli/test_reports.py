import json
import os
import pty
import shutil
import subprocess

import onnx
import pytest
from command_line import DIGITS

MODEL = DIGITS / "model.onnx"
SAMPLE = ("--inputs", DIGITS / "test_data_set_0")


@pytest.mark.parametrize(
    "command",
    ["run", "bench", "compare", "profile", "test", "inspect", "verify", "compile", "cache", "devices", "selftest"],
)
def test_help_has_examples(upflow, command):
    text = upflow(command, "--help").stdout
    assert f"Examples:\n  upflow {command}" in text
    assert "--json" in text


def test_devices_lists_every_kind(upflow):
    available = {device["name"]: device["available"] for device in upflow.json("devices")}
    assert available.pop("ascend") in (True, False)
    assert available == {"cpu": True, "reference": True, "ascend-emu": True}
    assert "ascend-emu" in upflow("devices").stdout


def test_bench_shows_that_a_second_process_builds_nothing(upflow, tmp_path):
    arguments = ("bench", MODEL, *SAMPLE, "--device", "cpu", "--seconds", 0, "--cache-dir", tmp_path)
    cold, warm = upflow.json(*arguments), upflow.json(*arguments)
    assert (cold["kernels_built"], cold["kernels_cached"]) == (warm["kernels_cached"], warm["kernels_built"])
    assert cold["kernels_built"] > 0 == warm["kernels_built"]
    assert cold["runs"] == 5
    assert min(cold[field] for field in ("first_result_ms", "median_ms", "peak_rss_mb")) > 0


def test_profile_counts_the_work_of_a_made_up_shape(upflow, write_model, tmp_path):
    model = write_model('(float[N, 8] a, float[8, 4] b) => (float[N, 4] y) { ["product"] y = MatMul(a, b) }')
    report = upflow.json(
        "profile", model, "--device", "cpu", "--shape", "a=5x8", "--seconds", 0, "--trace", tmp_path / "t.json"
    )
    [kernel], [group] = report["kernels"], report["groups"]
    assert (kernel["node"], kernel["ops"], kernel["device"], group["launches"]) == ("product", "MatMul", "cpu", 1)
    assert kernel["gflops"] * kernel["duration_us"] * 1e3 == pytest.approx(2 * 5 * 8 * 4)
    assert kernel["gb_per_s"] * kernel["duration_us"] * 1e3 == pytest.approx(4 * (5 * 8 + 8 * 4 + 5 * 4))
    assert min(report["host_peak"].values()) > 0
    [span] = [event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert (span["name"], span["dur"]) == ("MatMul", kernel["duration_us"])


def test_profile_counts_only_the_rows_that_a_lookup_reads(upflow, write_model):
    model = write_model("(float[1000, 8] table, int64[3] rows) => (float[3, 8] y) { y = Gather(table, rows) }")
    [kernel] = upflow.json("profile", model, "--device", "cpu", "--seconds", 0)["kernels"]
    assert kernel["gb_per_s"] * kernel["duration_us"] * 1e3 == pytest.approx(2 * 4 * 3 * 8 + 8 * 3)


def test_inspect_shows_ports_and_placement(upflow):
    arguments = ("inspect", MODEL, "--device", "cpu", "--place", "softmax=ascend-emu")
    graphs = upflow.json(*arguments)["kernel_graphs"]
    devices = {kernel["ops"]: kernel["device"] for graph in graphs for kernel in graph["kernels"]}
    assert devices["Softmax"].startswith("ascend-emu")
    assert devices["MaxPool"] == "cpu"
    assert "image: float32 [1, 1, 8, 8]" in upflow(*arguments).stdout


@pytest.mark.parametrize(
    "switch", ["--inline-tasks", "--serial-graphs", "--serial-stages", "--pipelined-stages", "--poison-memory"]
)
def test_debugging_switches_keep_the_answer(upflow, switch):
    assert upflow("test", DIGITS, "--place", "gemm=ascend-emu", switch).stdout == "1 of 1 cases pass\n"


def test_test_tells_wrong_answers_from_refusals(upflow, tmp_path):
    for name in ("damaged", "nudged", "sound"):
        shutil.copytree(DIGITS, tmp_path / name)
    (tmp_path / "damaged/model.onnx").write_text("no model")
    expected = tmp_path / "nudged/test_data_set_0/output_0.pb"
    onnx.save_tensor(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(onnx.load_tensor(expected)) * 1.003), expected
    )
    assert [case["status"] for case in upflow.json("test", tmp_path, status=1)] == ["refused", "wrong", "pass"]


def test_the_build_draws_a_bar_only_on_a_terminal(upflow):
    arguments = ["run", MODEL, *SAMPLE, "--device", "cpu", "--cache-dir", ""]
    assert upflow(*arguments).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([upflow.path, *arguments], stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    drawn = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert f"Building kernels [{'#' * 24}]" in drawn
