import re
import subprocess

import numpy as np
import pytest
from command_line import BUILD, DIGITS, execute

DEVICES = ["cpu", "ascend-emu"]


def test_the_demo_builds_kernels_and_agrees_on_both_devices():
    printed = execute(BUILD / "bin/upflow-demo").stdout
    assert len(re.findall(r"\d+ kernels: .*\n  It is a 3, .* PyTorch agrees", printed)) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_c_host_opens_the_library_at_run_time(device):
    done = execute(BUILD / "bin/upflow-dlopen", BUILD / "lib/libupflow.so", DIGITS / "model.onnx", device)
    assert done.stdout.startswith("image -> probabilities\nIt is a 7,")


@pytest.mark.parametrize("device", DEVICES)
def test_one_eager_operator_averages_gradients(device):
    assert execute(BUILD / "bin/upflow-average", device).stdout == "The mean over 4 replicas: 1 -2 0.5 0 0.25 25\n"


@pytest.mark.parametrize("device", DEVICES)
def test_generation_feeds_back_tokens_and_the_cache(write_model, device):
    """The next token is the sum of all so far, modulo 7."""
    model = write_model("""(int64[1, T] tokens, float[1, P] past) => (float[1, 7] logits, float[1, Q] present)
        <float seven = {7}, float[7] vocabulary = {0, 1, 2, 3, 4, 5, 6}> {
        new = Cast<to = 1>(tokens)  present = Concat<axis = 1>(past, new)  sum = ReduceSum(present)
        next = Mod<fmod = 1>(sum, seven)  hit = Equal(next, vocabulary)  logits = Cast<to = 1>(hit)
    }""")
    assert execute(BUILD / "bin/upflow-generate", model, device, 4, 1, 2).stdout.split() == ["3", "6", "5", "3"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_c_host_brings_an_operator(write_model, device):
    text = "(float[n] x) => (float[m] y) {{ a = Neg(x)  b = org.example.Repeat<times = {}>(a)  y = Add(b, b) }}"
    program = BUILD / "bin/upflow-custom_op"
    assert execute(program, write_model(text.format(2)), device).stdout.split() == ["-2", "-2", "-4", "-4", "-6", "-6"]
    assert (
        "(Repeat): it takes the attribute times"
        in execute(program, write_model(text.format(0)), device, status=1).stderr
    )


@pytest.mark.parametrize(
    ("library", "prefix"), [("libupflow.so", "uf_"), ("upflow/libupflow_backend_cpu.so", "uf_backend_query")]
)
def test_libraries_export_only_their_abi(library, prefix):
    symbols = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / "lib" / library], text=True
    )
    assert {symbol[: len(prefix)] for symbol in symbols.split()} == {prefix}


@pytest.fixture(scope="module")
def example_device(example_backend):
    return "--backend", example_backend, "--device", "example"


def test_the_example_backend_shares_a_model_with_cpu(upflow, example_device):
    done = upflow("test", DIGITS, *example_device)
    assert re.search(r"warning: .*Conv", done.stderr, re.DOTALL)
    graphs = upflow.json("inspect", DIGITS / "model.onnx", *example_device)["kernel_graphs"]
    assert {kernel["device"] for graph in graphs for kernel in graph["kernels"]} == {"example", "cpu"}


def test_no_fallback_names_what_the_device_leaves(upflow, example_device):
    message = upflow("inspect", DIGITS / "model.onnx", *example_device, "--no-fallback", status=1).stderr
    assert all(op in message for op in ("Conv", "MaxPool", "Softmax"))


@pytest.mark.parametrize("device", ["example", "reference", *DEVICES])
def test_a_backend_brings_an_operator_to_every_device(upflow, write_model, tmp_path, example_device, device):
    model = write_model("""(float[n] x, float[m] z) => (float[n] y) {
        a = Exp(x)  b = org.example.Gap(a, z)  y = Sqrt(b) }""")
    flags = (*example_device[:2], "--device", device)
    np.savez(tmp_path / "fit.npz", x=np.zeros(2, np.float32), z=np.array([5, -8], np.float32))
    np.savez(tmp_path / "unfit.npz", x=np.zeros(2, np.float32), z=np.zeros(3, np.float32))
    upflow("compile", model, "-o", tmp_path / "model.upflow", *flags)
    for source in (model, tmp_path / "model.upflow"):
        assert upflow.json("run", source, "--inputs", tmp_path / "fit.npz", *flags)[0][0]["value"]["elements"] == [2, 3]
    assert "of one shape" in upflow.refusal("run", model, "--inputs", tmp_path / "unfit.npz", *flags)
    if device != "example":
        assert "org.example.Gap" in upflow("inspect", tmp_path / "model.upflow", "--device", device, status=1).stderr
