"""The cases that ship in the onnx wheel, and our own, through `upflow test`."""

import shutil
from pathlib import Path

import onnx
import onnxruntime
import pytest
from command_line import ROOT
from onnx import numpy_helper

ONNX_DATA = Path(onnx.__file__).parent / "backend/test/data"
HERE = Path(__file__).parent


def listed(file: str) -> set[str]:
    """The case names of a list in which `#` lines give the reason for the names below them."""
    return {line for line in (HERE / file).read_text().splitlines() if line and not line.startswith("#")}


def failures(upflow, folders, *flags) -> dict[str, dict]:
    report = upflow.json("test", *folders, *flags, status=None)
    return {case["name"]: case for case in report if case["status"] != "pass"}


def explain(cases: dict[str, dict], but=frozenset()) -> list[str]:
    return [f"{name}: {case['status']}: {case['detail']}" for name, case in cases.items() if name not in but]


def wrong(cases: dict[str, dict]) -> dict[str, dict]:
    return {name: case for name, case in cases.items() if case["status"] == "wrong"}


@pytest.fixture(scope="module")
def not_on_cpu_alone(upflow):
    return failures(upflow, [ONNX_DATA / "node"], "--device", "cpu", "--no-fallback")


@pytest.fixture(scope="module")
def not_passing(upflow, not_on_cpu_alone):
    return failures(upflow, [ONNX_DATA / "node" / name for name in not_on_cpu_alone], "--device", "cpu")


def test_only_the_listed_node_cases_fail(not_passing):
    known = listed("refused_cases.txt") | listed("random_cases.txt") | listed("differing_cases.txt")
    assert not explain(not_passing, but=known)


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
def test_the_differing_node_cases_differ_and_give_what_onnx_runtime_does(upflow, tmp_path, device):
    names = listed("differing_cases.txt")
    assert wrong(failures(upflow, [ONNX_DATA / "node" / name for name in names], "--device", device)).keys() == names
    for name in names:
        data = shutil.copytree(ONNX_DATA / "node" / name, tmp_path / name) / "test_data_set_0"
        inputs = (onnx.load_tensor(file) for file in data.glob("input_*.pb"))
        session = onnxruntime.InferenceSession(data.parent / "model.onnx")
        [theirs] = session.run(None, {tensor.name: numpy_helper.to_array(tensor) for tensor in inputs})
        onnx.save_tensor(numpy_helper.from_array(theirs), data / "output_0.pb")
    assert not explain(failures(upflow, [tmp_path / name for name in names], "--device", device))


def test_the_listed_node_cases_are_refused_and_never_answered_wrongly(not_passing):
    refused = not_passing.keys() - wrong(not_passing).keys()
    assert not listed("refused_cases.txt") - refused


def test_only_the_listed_node_cases_need_a_fallback(not_on_cpu_alone, not_passing):
    left_out = not_passing.keys() | listed("random_cases.txt")  # A draw may match by chance.
    falling_back = {name: case for name, case in not_on_cpu_alone.items() if name not in left_out}
    assert not explain(wrong(falling_back))
    assert not explain(falling_back, but=listed("fallback_cases.txt"))


@pytest.mark.parametrize("suite", ["pytorch-converted", "pytorch-operator"])
def test_pytorch_cases_pass(upflow, suite):
    assert not explain(failures(upflow, [ONNX_DATA / suite], "--device", "cpu"))


@pytest.mark.parametrize("flags", [[], ["--no-optimize"]], ids=["optimized", "plain"])
@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
def test_known_traps_are_avoided(upflow, device, flags):
    assert not explain(failures(upflow, [ROOT / "tests/cases"], "--device", device, "--poison-memory", *flags))
