import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import DIGITS, PLAINEST_TARGET, ROOT

MODEL = DIGITS / "model.onnx"
SAMPLE = ("--inputs", DIGITS / "test_data_set_0")
NO_CACHE = ("--cache-dir", "")
NO_COMPILER = ("--device", "cpu", "--option", "compiler=/absent", *NO_CACHE)
BASELINE = ("--device", "cpu", "--option", f"target={PLAINEST_TARGET}", *NO_CACHE)
# Written by `upflow compile` of 0.1.0 for target=baseline: y = Relu(x + [1, -2, 3]), with that weight as external data.
RELEASED = Path(__file__).with_name("format_1.upflow")


@pytest.fixture(scope="module")
def digits(upflow, tmp_path_factory):
    path = tmp_path_factory.mktemp("precompiled") / "digits.upflow"
    assert upflow.json("compile", MODEL, "-o", path, "--device", "cpu")["bytes"] == path.stat().st_size
    return path


def test_it_runs_with_no_compiler_and_no_cache(upflow, digits):
    assert "compiler" in upflow.refusal("run", MODEL, *SAMPLE, *NO_COMPILER)
    done = upflow("run", digits, *SAMPLE, *NO_COMPILER, "--threads", 1, "--json")
    assert (done.stdout, done.stderr) == (upflow("run", MODEL, *SAMPLE, "--device", "cpu", "--json").stdout, "")


def test_the_bodies_of_a_loop_are_precompiled_too(upflow, tmp_path):
    case = ROOT / "tests/cases/loop_swaps_state_and_reads_outer_value"
    upflow("compile", case / "model.onnx", "-o", tmp_path / "m.upflow", "--device", "cpu")
    inputs = ("--inputs", case / "test_data_set_1")
    expected = upflow.json("run", case / "model.onnx", *inputs, "--device", "cpu")
    assert upflow.json("run", tmp_path / "m.upflow", *inputs, *NO_COMPILER) == expected


def test_one_file_holds_external_data_and_serves_new_shapes(upflow, write_model, tmp_path):
    model = onnx.load(write_model("(float[N, 600] x) => (float[N, 600] y) { y = MatMul(x, w) }"))
    weights = np.random.default_rng(0).integers(-3, 3, (600, 600)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (tmp_path / "source").mkdir()
    onnx.save(model, tmp_path / "source/m.onnx", save_as_external_data=True, location="w.bin")
    upflow("compile", tmp_path / "source/m.onnx", "--device", "cpu")
    path = shutil.move(tmp_path / "source/m.upflow", tmp_path)
    shutil.rmtree(tmp_path / "source")
    for rows in (1, 7):  # The second start is from the plan cache.
        np.save(tmp_path / "x.npy", np.ones((rows, 600), np.float32))
        files = ("--input", f"x={tmp_path}/x.npy", "--output", f"y={tmp_path}/y.npy")
        upflow("run", path, *files, *NO_COMPILER[:-1], tmp_path / "cache")
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.tile(weights.sum(0), (rows, 1)))


def test_another_target_is_refused_until_it_is_compiled_again(upflow, tmp_path):
    path = tmp_path / "m.upflow"
    upflow("compile", MODEL, "-o", path, "--device", "ascend-emu")
    upflow("run", path, *SAMPLE, "--device", "ascend-emu")
    message = upflow.refusal("run", path, *SAMPLE, "--device", "ascend-emu:310P3", "--option", "precision=fp16")
    assert all(word in message for word in ("910B4", "310P3", "upflow compile"))
    assert f"target={PLAINEST_TARGET}" in upflow.refusal("run", path, *SAMPLE, *BASELINE)
    upflow("compile", path, *BASELINE)
    assert upflow.json("bench", path, *SAMPLE, *BASELINE, "--seconds", 0)["kernels_built"] == 0


@pytest.mark.parametrize("target", [PLAINEST_TARGET, "avx512-vnni", "avx512-bf16"])
def test_a_load_takes_the_target_of_the_file(upflow, tmp_path, target):
    path, named = tmp_path / "m.upflow", ("--device", "cpu", "--option", f"target={target}")
    direct = upflow("run", MODEL, *SAMPLE, *named, "--json", status=None)
    if "this machine runs only" in direct.stderr:
        pytest.skip(f"this machine does not run {target}")
    upflow("compile", MODEL, "-o", path, *named)
    elsewhere = ("--option", "compiler=/no such folder/compiler", "--option", "target=auto", "--place", "gemm=cpu")
    for flags in (NO_COMPILER, ("--device", "cpu", *NO_CACHE, *elsewhere)):
        done = upflow("run", path, *SAMPLE, *flags, "--json")
        assert (done.stdout, done.stderr) == (direct.stdout, "")


@pytest.mark.parametrize(
    ("device", "option", "other"),
    [
        ("ascend-emu", "precision=fp16", "precision=exact"),
        ("ascend-emu", "path=compiled", "path=prebuilt"),
        ("cpu", "precision=bf16", "precision=fp32"),
    ],
)
def test_a_load_takes_the_options_of_the_file_unless_it_names_others(upflow, tmp_path, device, option, other):
    path, flags = tmp_path / "m.upflow", (*SAMPLE, "--device", device)
    upflow("compile", MODEL, "-o", path, "--device", device, "--option", option)
    done = upflow("run", path, *flags, *NO_CACHE, "--json")
    assert (done.stdout, done.stderr) == (upflow("run", MODEL, *flags, "--option", option, "--json").stdout, "")
    if option.encode() in path.read_bytes():  # A processor without bfloat16 products ignores that option.
        assert option in upflow.refusal("run", path, *flags, "--option", other)


def test_inspect_counts_on_the_device_that_the_file_chose(upflow, tmp_path):
    flags = ("--device", "ascend-emu", "--option", "precision=fp16")
    upflow("compile", MODEL, "-o", tmp_path / "m.upflow", *flags)
    reports = upflow.json("inspect", tmp_path / "m.upflow", *flags[:2]), upflow.json("inspect", MODEL, *flags)
    assert reports[0]["steady_run"] == reports[1]["steady_run"]
    assert reports[0]["steady_run"][0]["bytes_to_device"] > 0


def test_the_file_keeps_a_fixed_extent(upflow, write_model, tmp_path):
    model, path = write_model("(float[rows, n] x) => (y) { y = Softmax(x) }"), tmp_path / "m.upflow"
    upflow("compile", model, "-o", path, "--device", "cpu", "--dim", "rows=3")
    upflow("compile", path, "--device", "cpu")
    assert "[3, 1]" in upflow("run", path, "--input", "x=1", *NO_COMPILER).stdout
    assert "[rows, n]" in upflow.refusal("compile", model, "--dim", "row=3")
    assert "one number" in upflow.refusal("compile", model, "--dim", "rows=3,4")


@pytest.mark.skipif(PLAINEST_TARGET != "baseline", reason="the targets are those of x86-64")
def test_any_target_of_the_architecture_can_be_compiled_for(upflow, tmp_path):
    path = tmp_path / "m.upflow"
    upflow("compile", MODEL, "-o", path, "--option", "target=avx512-amx")
    assert b"cpu avx512-amx" in path.read_bytes()
    upflow("run", path, *SAMPLE, "--device", "cpu")  # Rebuilt, on a machine without AMX.
    assert "x86-64" in upflow.refusal("compile", MODEL, "-o", path, "--option", "target=neon")


def test_a_device_that_only_compiles_runs_nothing_and_spoils_no_cache(upflow, tmp_path):
    arguments = ("run", MODEL, *SAMPLE, "--device", "cpu", "--cache-dir")
    assert "compile_only=on" in upflow.refusal(*arguments, tmp_path, "--option", "compile_only=on")
    assert upflow.json(*arguments, tmp_path) == upflow.json(*arguments, "")


@pytest.mark.skipif(PLAINEST_TARGET != "baseline", reason="the file is for x86-64")
def test_a_released_file_opens_whole_or_is_refused_with_the_remedy(upflow, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    arguments = ("run", RELEASED, "--input", f"x={tmp_path}/x.npy", *BASELINE)
    assert upflow.json(*arguments)[0][0]["value"]["elements"] == [2, 0, 4]
    rebuilt = upflow.json("run", RELEASED, "--input", f"x={tmp_path}/x.npy", "--device", "cpu")
    assert rebuilt[0][0]["value"]["elements"] == [2, 0, 4]
    # Its kernels serve only the build that made them.
    done = upflow(*arguments, "--option", "compiler=/absent", status=None)
    assert done.returncode == 0 or "`upflow compile`" in done.stderr


def test_other_options_rebuild_kernels_and_say_so(upflow, digits):
    assert "`upflow compile`" in upflow("run", digits, *SAMPLE, "--device", "cpu", "--no-optimize", *NO_CACHE).stderr
    assert "`upflow compile`" in upflow.refusal("run", digits, *SAMPLE, *NO_COMPILER, "--no-optimize")


@pytest.mark.parametrize(
    "flags",
    [("--no-optimize",), ("--place", "gemm=cpu", "--place", "=reference"), ("--place", "gemm=ascend-emu:310P3")],
)
def test_a_load_need_not_repeat_flags(upflow, tmp_path, flags):
    path = tmp_path / "m.upflow"
    upflow("compile", MODEL, "-o", path, "--device", "cpu", *flags)

    def kernels(source, *more):
        graphs = upflow.json("inspect", source, *more)["kernel_graphs"]
        return [(graph["device"], kernel["ops"]) for graph in graphs for kernel in graph["kernels"]]

    assert kernels(path, *NO_COMPILER) == kernels(MODEL, "--device", "cpu", *flags) != kernels(MODEL, "--device", "cpu")
    assert {device for device, _ in kernels(path, *NO_COMPILER, "--place", "=reference")} == {"reference"}


def test_a_newer_format_is_refused(upflow, digits, tmp_path):
    contents = digits.read_bytes()
    (tmp_path / "m.upflow").write_bytes(contents[:8] + struct.pack("<I", 3) + contents[12:])
    assert "format version 3" in upflow.refusal("run", tmp_path / "m.upflow", *SAMPLE)


def test_damage_anywhere_is_refused(upflow, digits, tmp_path):
    contents, path = digits.read_bytes(), tmp_path / "m.upflow"
    for at in [12, 16, 24, 32, 56, *np.random.default_rng(0).integers(64, len(contents), 12), len(contents) - 1]:
        for damaged in (contents[:at], contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]):
            path.write_bytes(damaged)
            assert "damaged" in upflow.refusal("run", path, *SAMPLE, "--device", "cpu", *NO_CACHE)


def test_machine_code_does_not_pass_for_an_onnx_file(upflow, digits, tmp_path):
    shutil.copy(digits, tmp_path / "upload.onnx")
    assert "machine code" in upflow.refusal("run", tmp_path / "upload.onnx", *SAMPLE)


def test_a_failure_overwrites_nothing(upflow, tmp_path):
    source = shutil.copy(MODEL, tmp_path)
    assert ".upflow" in upflow.refusal("compile", source, "-o", source)
    assert "No such file" in upflow.refusal("compile", source, "-o", tmp_path / "absent/m.upflow")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [MODEL.read_bytes()]


def test_a_kernel_that_cannot_be_precompiled_is_named(upflow, write_model):
    model = write_model('(float[2, 3] x, int64[1] axes) => (y) { ["sum"] y = ReduceSum(x, axes) }')
    assert '"sum" (ReduceSum) cannot be precompiled' in upflow("compile", model).stderr
