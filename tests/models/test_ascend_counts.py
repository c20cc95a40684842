"""Real models on the Ascend emulator: what a steady run waits for, copies and converts."""

import re

import catalog
import numpy as np
import pytest
from check_cases import read_tensors
from command_line import ROOT
from steady_run import steady_run
from workloads import SETS, workload

SETTINGS = {"A2": ("--device", "ascend-emu"), "310P": ("--device", "ascend-emu:310P3", "--option", "precision=fp16")}
# As fractions of the largest output. The random weights of the two convolutional networks amplify rounding: float32
# itself is off by 2e-5 in ResNet-50.
FLOAT16_TOLERANCE, AMPLIFIED_TOLERANCE = 4e-3, 4e-2
AMPLIFYING = ("resnet50", "mobilenet_v2")


def tabulated():
    section = (ROOT / "docs/ascend.md").read_text().partition("\n## Counts\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|(.*)\|$", section, re.MULTILINE)
    assert rows
    return [(name, chip, [int(cell.replace(",", "")) for cell in cells.split("|")]) for name, chip, cells in rows]


@pytest.mark.parametrize(("name", "chip", "stated"), tabulated())
def test_published_models_cost_what_the_manual_says(upflow, name, chip, stated):
    folder = catalog.case(name)
    inputs = ("--inputs", folder / "test_data_set_0", "--timeout", 600)
    [counts] = upflow.json("inspect", folder / "model.onnx", *inputs, *SETTINGS[chip])["steady_run"]
    others = [counts[key] for key in ("replays", "waits", "bytes_to_device", "bytes_to_host")]
    assert [counts["calls"] + counts["replayed_calls"], *others] == stated


def counts_of(name, root, tolerance, **options):
    model, data = workload(name) / "model.onnx", workload(name) / "test_data_set_0"
    run = steady_run(model, read_tensors(data, "input"), root, **options)
    for got, expected in zip(run.outputs, catalog.read_tensors(data, "output"), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)
    return run.counts


@pytest.mark.parametrize("name", SETS["workloads"].split())
def test_the_310p_runs_each_workload_with_one_wait_and_converts_no_weight(name):
    counts = counts_of(
        name, "310P3", AMPLIFIED_TOLERANCE if name in AMPLIFYING else FLOAT16_TOLERANCE, precision="fp16"
    )
    assert (counts["waits"], counts["of_weights"]) == (1, 0)


@pytest.mark.parametrize(
    ("root", "precision", "tolerance"), [("910B4", "exact", 1e-4), ("310P3", "fp16", AMPLIFIED_TOLERANCE)]
)
def test_compiled_resnet50_converts_its_layout_at_most_four_times(root, precision, tolerance):
    counts = counts_of("resnet50", root, tolerance, path="compiled", precision=precision)
    assert counts["layouts"] <= 4
    assert counts["of_weights"] == 0
