"""The Ascend backend through the command line, on the emulator."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import DIGITS, ROOT
from onnx import numpy_helper

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"


def statuses(upflow, folders, *flags):
    return {case["name"]: case["status"] for case in upflow.json("test", *folders, *flags, status=None)}


@pytest.mark.parametrize("path", ["prebuilt", "compiled"])
def test_node_cases_pass_alone_or_with_a_fallback(upflow, path):
    flags = ("--device", "ascend-emu", "--option", f"path={path}")
    alone = statuses(upflow, [NODE_CASES], *flags, "--no-fallback")
    lists = (ROOT / "tests/conformance" / name for name in ("differing_cases.txt", "random_cases.txt"))
    differing = [line for path in lists for line in path.read_text().splitlines()]
    assert [name for name, status in alone.items() if status == "wrong" and name not in differing] == []
    assert list(alone.values()).count("pass") >= 1480

    declined = [NODE_CASES / name for name, status in alone.items() if status != "pass"]
    failing = [NODE_CASES / name for name, status in statuses(upflow, declined, *flags).items() if status != "pass"]
    assert [name for name, status in statuses(upflow, failing, "--device", "cpu").items() if status == "pass"] == []


@pytest.mark.usefixtures("cann_without_aclnn")
def test_the_compiled_path_serves_what_aclnn_lacks_and_is_cached(upflow, tmp_path):
    flags = ("--device", "ascend", "--no-fallback", "--cache-dir", tmp_path)
    bench = ("bench", DIGITS / "model.onnx", "--inputs", DIGITS / "test_data_set_0", "--seconds", 0, *flags)
    first, second = upflow.json(*bench), upflow.json(*bench)
    assert first["kernels_built"] > 0
    assert (second["kernels_built"], second["kernels_cached"]) == (0, first["kernels_built"])
    upflow("test", DIGITS, *flags)


@pytest.mark.parametrize("path", ["prebuilt", "compiled"])
def test_the_310p_classifies_digits_once_float16_is_allowed(upflow, tmp_path, path):
    data = DIGITS / "test_data_set_0"
    run = ("run", DIGITS / "model.onnx", "--inputs", data, "--outputs", tmp_path, "--no-fallback")
    device = ("--device", "ascend-emu:310P3", "--option", f"path={path}")
    assert "precision=fp16" in upflow.refusal(*run, *device)
    upflow(*run, *device, "--option", "precision=fp16")
    got, expected = (numpy_helper.to_array(onnx.load_tensor(folder / "output_0.pb")) for folder in (tmp_path, data))
    np.testing.assert_allclose(got, expected, rtol=0, atol=4e-3 * np.abs(expected).max())
