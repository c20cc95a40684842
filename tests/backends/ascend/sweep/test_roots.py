"""No root of the emulator gives a wrong answer, or fails a model that the CPU runs. `make test-ascend` runs it."""

from pathlib import Path

import onnx
import pytest
from command_line import BUILD
from random_graphs import find_differences

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
ROOTS = sorted(folder.name for folder in (BUILD / "lib/upflow/ascend-emu").iterdir())


def failing(upflow, folders, device):
    cases = upflow.json("test", *folders, "--device", device, status=None)
    return {case["name"] for case in cases if case["status"] != "pass"}


@pytest.mark.parametrize("root", ROOTS)
def test_node_cases(upflow, root):
    on_card = failing(upflow, [NODE_CASES], f"ascend-emu:{root}")
    assert on_card == failing(upflow, [NODE_CASES / name for name in on_card], "cpu")


@pytest.mark.parametrize("root", ROOTS)
def test_random_graphs(upflow, root):
    assert not find_differences(upflow.path, ["--device", f"ascend-emu:{root}"], None, range(200))
