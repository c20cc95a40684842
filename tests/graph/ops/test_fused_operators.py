"""The float operators that ONNX Runtime adds to ONNX's, other than attention. It is their specification."""

import numpy as np
import onnx
import pytest
from one_node import Case, assert_matches, assert_same, floats, i32, i64, run_onnxruntime, run_upflow, write_run

TOKENS, ROW, IMAGE = floats(2, 3, 32), floats(32), floats(2, 3, 4, 5)
IDS = i32([[3, 0, 4], [1, 1, 2]])


def microsoft(op, *inputs, **attributes):
    return Case(f"com.microsoft.{op}", *inputs, **attributes)


def halves(*values):
    return np.array(values, np.float16)


def conv(*more, **attributes):
    return microsoft("FusedConv", IMAGE, floats(2, 3, 3, 3), *more, pads=[1, 1, 1, 1], **attributes)


def gemm(**attributes):
    return microsoft("FusedGemm", floats(3, 5), floats(4, 5), floats(4), transB=1, alpha=0.5, **attributes)


def embedding(segment_ids, *more, **attributes):
    tables = floats(5, 32), floats(4, 32), None if segment_ids is None else floats(2, 32)
    return microsoft("EmbedLayerNormalization", IDS, segment_ids, *tables, ROW, -ROW, *more, **attributes)


SKIP_NORMS = [
    microsoft("SkipLayerNormalization", TOKENS / 1000, floats(3, 32) / 1000, ROW),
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

CASES = [
    microsoft("Gelu", 3 * TOKENS),
    microsoft("BiasGelu", TOKENS, ROW),
    microsoft("FastGelu", 3 * TOKENS),
    microsoft("FastGelu", TOKENS, ROW),
    microsoft("QuickGelu", TOKENS),
    microsoft("QuickGelu", TOKENS, alpha=1.0),
    conv(),
    conv(floats(2), floats(2, 2, 4, 5), activation="Relu"),
    conv(activation="HardSwish"),
    conv(activation="Clip", activation_params=[-0.5, 0.7]),
    conv(activation="LeakyRelu", activation_params=[0.3]),
    conv(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    gemm(activation="Selu", activation_alpha=1.5, activation_gamma=0.7),
    gemm(activation="ScaledTanh", activation_alpha=1.5, activation_beta=0.7),
    microsoft("FusedMatMul", floats(2, 5, 3), floats(4, 5), transA=1, transB=1, alpha=0.5),
    microsoft("FusedMatMul", floats(3, 2, 6, 5), floats(4, 2, 6, 5), transBatchA=1, transBatchB=1, transB=1),
    microsoft("TransposeMatMul", floats(5), floats(5, 4), transA=1),
    *SKIP_NORMS,
    microsoft("SkipLayerNormalization", TOKENS, floats(2, 3, 32), ROW, None, -ROW, outputs="1111"),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, floats(2, 3, 32), ROW, outputs="111"),
    Case("SimplifiedLayerNormalization", TOKENS, floats(3, 32), opset=14, axis=1, epsilon=0.1, stash_type=1),
    Case("SimplifiedLayerNormalization", TOKENS.astype(np.float16), ROW, opset=14, outputs="11"),
    Case("LayerNormalization", TOKENS, ROW.astype(np.float16), opset=14, outputs="111"),
    embedding(IDS % 2, i32([[1, 1, 0], [1, 0, 1]]), outputs="111", epsilon=0.1),
    embedding(None, None, i32([[2, 3, 0]]), outputs="11"),
    Case("Affine", IMAGE, opset=8, alpha=2.0, beta=0.5),
    Case("Scale", IMAGE, opset=8, scale=3.0),
    Case("ImageScaler", IMAGE, opset=8, scale=3.0, bias=[1.0, 2.0, 3.0]),
    Case("Crop", IMAGE, opset=8, border=[1, 0, 2, 1]),
    Case("Crop", IMAGE, opset=8, border=[1, 2, 0, 0], scale=[2, 3]),
    Case("DynamicSlice", IMAGE, i64([1]), i64([-1]), i64([3]), opset=9),
    Case("ParametricSoftplus", IMAGE, opset=8, alpha=2.0, beta=0.5),
    Case("ThresholdedRelu", IMAGE, opset=8, alpha=0.2),
    Case("MeanVarianceNormalization", IMAGE, opset=8),
    Case("MeanVarianceNormalization", IMAGE, opset=8, across_channels=1, normalize_variance=0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnx_runtime(upflow, tmp_path, case):
    assert_matches(upflow, tmp_path, case)


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
@pytest.mark.parametrize("case", OVERFLOWS, ids=str)
def test_float16_does_not_overflow_inside_an_operator(upflow, tmp_path, case, device):
    expected = run_onnxruntime(case.model(), case.inputs)
    assert all(np.isfinite(each).all() for each in expected)
    assert_same(run_upflow(upflow, tmp_path, case.model(), case.inputs, device), expected)


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
@pytest.mark.parametrize("case", SKIP_NORMS[1:], ids=str)
def test_a_residual_norm_is_one_kernel(upflow, tmp_path, case, device):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, device)
    assert_same(found, run_onnxruntime(case.model(), case.inputs))
    report = upflow.json("profile", tmp_path / "model.onnx", "--inputs", tmp_path, "--device", device, "--no-fallback")
    assert [group["ops"] for group in report["groups"] if "Norm" in group["ops"] or "Add" in group["ops"]] == [
        "ResidualNorm"
    ]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (microsoft("Gelu", TOKENS, approximate=0), 'no attribute "approximate"'),
        (microsoft("SkipLayerNormalization", TOKENS, TOKENS, ROW, activation="NONE"), 'no attribute "activation"'),
        (microsoft("Gelu", TOKENS, ROW), "input 1 is not supported"),
        (microsoft("Gelu", TOKENS, outputs="11"), '"y1" is read, but that output'),
        (microsoft("BiasGelu", TOKENS), "input 1 is missing"),
        (conv(activation="Clip", activation_params=[1.0]), "activation_params has 1 numbers, but Clip takes 2"),
        (gemm(activation="NonZero"), 'the activation "NonZero" is not supported'),
    ],
    ids=str,
)
def test_refuses_what_it_would_otherwise_ignore(upflow, tmp_path, case, cause):
    assert cause in upflow.refusal(*write_run(tmp_path, case.model(), case.inputs), "--device", "reference")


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
