"""What users made with a release keeps working: precompiled models, programs and backends."""

import platform
import re
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from c_abi import model_of
from command_line import BUILD, DIGITS, execute
from make_samples import DEVICES, run
from numpy.testing import assert_allclose

RELEASE = Path(__file__).with_name("0.1.0")


@pytest.mark.parametrize("stored", sorted(RELEASE.glob("*.upflow")), ids=lambda path: path.stem)
def test_a_precompiled_model_gives_the_answers_that_it_gave(upflow, tmp_path, stored):
    name, device = stored.stem.split(".")
    expected, options = np.load(stored.with_suffix(".npz")), DEVICES[device]
    if device == "cpu" and platform.machine() != "x86_64":
        options = ["--device", "cpu"]
        upflow("compile", stored, "-o", stored := tmp_path / "retargeted.upflow", *options)
    found = run(upflow.path, stored, RELEASE / f"{name}.inputs.npz", expected.files, options)
    for output in expected.files:
        assert_allclose(found[output], expected[output], rtol=1e-5, atol=1e-5, strict=True, err_msg=output)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Compiles one of the release's sources against its headers."""
    tree = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASE / "sources.tar.gz") as sources:
        sources.extractall(tree, filter="tar")

    def compile_source(source, *flags):
        product = tree / Path(source).stem
        compiler = ["cc", "-std=c99"] if source.endswith(".c") else ["c++", "-std=c++20"]
        headers = ["-I", "plugin/include", "-I", "backends/include"]
        subprocess.run([*compiler, *headers, source, *flags, "-o", product], cwd=tree, check=True)
        return product

    return compile_source


LINKED = (BUILD / "lib/libupflow.so", f"-Wl,-rpath,{BUILD}/lib")


def test_a_program_that_opens_the_library(build):
    done = execute(build("plugin/examples/dlopen.c", "-ldl"), BUILD / "lib/libupflow.so", DIGITS / "model.onnx", "cpu")
    assert done.stdout.startswith("image -> probabilities\nIt is a 7,")


def test_a_program_that_queues_an_operator(build):
    program = build("plugin/examples/average.c", *LINKED)
    for device in DEVICES:
        assert execute(program, device).stdout == "The mean over 4 replicas: 1 -2 0.5 0 0.25 25\n"


def test_a_program_that_uses_the_cpp_wrapper(build, tmp_path):
    """The next token is the sum of all so far, modulo 7."""
    text = """(int64[1, T] tokens, float[1, P] past) => (float[1, 7] logits, float[1, Q] present)
        <float seven = {7}, float[7] vocabulary = {0, 1, 2, 3, 4, 5, 6}> {
        new = Cast<to = 1>(tokens)  present = Concat<axis = 1>(past, new)  sum = ReduceSum(present)
        next = Mod<fmod = 1>(sum, seven)  hit = Equal(next, vocabulary)  logits = Cast<to = 1>(hit)
    }"""
    (tmp_path / "model.onnx").write_bytes(model_of(text).SerializeToString())
    program = build("plugin/examples/generate.cc", *LINKED)
    for device in DEVICES:
        assert execute(program, tmp_path / "model.onnx", device, 4, 1, 2).stdout.split() == ["3", "6", "5", "3"]


def test_a_backend_takes_its_share_of_a_model(upflow, build):
    device = ("--backend", build("backends/example/example.c", "-shared", "-fPIC"), "--device", "example")
    assert re.search(r"warning: .*Conv", upflow("test", DIGITS, *device).stderr, re.DOTALL)
    graphs = upflow.json("inspect", DIGITS / "model.onnx", *device)["kernel_graphs"]
    assert {kernel["device"] for graph in graphs for kernel in graph["kernels"]} == {"example", "cpu"}
