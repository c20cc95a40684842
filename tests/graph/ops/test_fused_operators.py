"""How ONNX Runtime's fused operators are placed, and that float16 does not overflow inside them."""

import numpy as np
import onnx
import pytest
from one_node import Case, assert_same, floats, i32, run_onnxruntime, run_upflow, write_run

TOKENS, ROW = floats(2, 3, 32), floats(32)


def microsoft(op, *inputs, **attributes):
    return Case(f"com.microsoft.{op}", *inputs, **attributes)


def halves(*values):
    return np.array(values, np.float16)


SKIP_NORMS = [
    microsoft("SkipLayerNormalization", TOKENS, floats(2, 3, 32), ROW, floats(32), -ROW, outputs="1001", epsilon=0.1),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, floats(1, 3, 32), ROW, floats(32), outputs="1001"),
    microsoft("SkipSimplifiedLayerNormalization", floats(3, 21), floats(3, 21), floats(21), outputs="1001"),
]

# In each, a step in between overflows float16.
LARGE = halves([[60000, -50000] * 8])
OVERFLOWS = [
    microsoft("SkipLayerNormalization", LARGE, LARGE, halves(*ROW[:16]), halves(*ROW[16:])),
    microsoft("SkipSimplifiedLayerNormalization", LARGE, LARGE, halves(*ROW[:16]), -LARGE[0, 0], outputs="1001"),
    microsoft("BiasGelu", halves(-60000, 1), halves(-60000, 1)),
    microsoft("FastGelu", halves(-60000, 1), halves(-60000, 1)),
    microsoft("QuickGelu", halves(60000, -60000)),
    microsoft("FusedMatMul", halves([300]), halves([300]), alpha=0.01),
    microsoft(
        "EmbedLayerNormalization", i32([[0]]), None, LARGE[0], LARGE[0], None, *halves(ROW[:16], ROW[16:]), outputs="11"
    ),
]


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
@pytest.mark.parametrize("case", OVERFLOWS, ids=str)
def test_float16_does_not_overflow_inside_an_operator(upflow, tmp_path, case, device):
    expected = run_onnxruntime(case.model(), case.inputs)
    assert all(np.isfinite(each).all() for each in expected)
    assert_same(run_upflow(upflow, tmp_path, case.model(), case.inputs, device), expected)


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
@pytest.mark.parametrize("case", SKIP_NORMS, ids=str)
def test_a_residual_norm_is_one_kernel(upflow, tmp_path, case, device):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, device)
    assert_same(found, run_onnxruntime(case.model(), case.inputs))
    report = upflow.json("profile", tmp_path / "model.onnx", "--inputs", tmp_path, "--device", device, "--no-fallback")
    assert [group["ops"] for group in report["groups"] if "Norm" in group["ops"] or "Add" in group["ops"]] == [
        "ResidualNorm"
    ]


def test_an_output_that_is_not_computed_may_be_named_if_nothing_reads_it(upflow, tmp_path):
    case = microsoft("Gelu", TOKENS)
    expected, model = run_onnxruntime(case.model(), case.inputs), case.model()
    model.graph.node[0].output.append("unread")
    assert_same(run_upflow(upflow, tmp_path, model, case.inputs), expected)


def test_initializers_of_one_name_that_differ_are_refused(upflow, tmp_path):
    case = Case("Add", ROW, ROW)
    model = case.model(symbolic=True)
    model.graph.initializer.append(onnx.numpy_helper.from_array(-ROW, "x1"))
    assert '"x1" is defined twice' in upflow.refusal(*write_run(tmp_path, model, case.inputs), "--device", "reference")
