"""The attributes, opsets and shapes that ONNX's own node cases leave out."""

import re

import numpy as np
import pytest
from one_node import Case, assert_matches, f32, floats, i32, i64, integers, strings, write_run
from onnx.reference import ReferenceEvaluator

IMAGE = floats(2, 3, 5, 7)
NONE = f32([])
U8, I8 = np.uint8, np.int8


def resize(scales=None, sizes=None, data=IMAGE, roi=None, opset=19, **attributes):
    return Case("Resize", data, roi, scales and f32(scales), sizes and i64(sizes), opset=opset, **attributes)


def recurrent(op, gates, outputs, direction="bidirectional", **attributes):
    sides = 2 if direction == "bidirectional" else 1
    weights = [floats(sides, gates * 4, 3), floats(sides, gates * 4, 4), floats(sides, gates * 8)]
    cell = [floats(sides, 2, 4), floats(sides, 12)] if op == "LSTM" else []
    inputs = [floats(5, 2, 3), *weights, i32([5, 2]), floats(sides, 2, 4), *cell]
    return Case(op, *inputs, outputs=outputs, hidden_size=4, direction=direction, **attributes)


def qlinear(op, left, right, right_scales, *bias, **attributes):
    zero_points = np.zeros(right_scales.shape, right.dtype)
    inputs = [left, f32(0.02), U8([131])[0], right, right_scales, zero_points, f32(0.09), U8([120])[0], *bias]
    return Case(op, *inputs, **attributes)


def tf_idf(mode):
    return Case(
        "TfIdfVectorizer",
        strings([list("abcabd"), list("bbdaxc")]),
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_strings=[*"ab", *"ab", *"ac", *"bdx"],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[3, 0, 4, 1, 2],
        weights=[0.5, 1.5, 2.0, 3.0, 4.0],
    )


LIKE_ONNX_RUNTIME = [
    Case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    Case("Upsample", IMAGE, f32([1, 1, 2, 3]), opset=9, mode="linear"),
    Case("Resize", IMAGE, f32([1, 1, 0.6, 0.7]), opset=10),
    Case(
        "Resize", IMAGE, NONE, NONE, i64([2, 3, 8, 4]), opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn"
    ),
    resize(
        [1, 1, 1 / 3, 0.7], data=floats(1, 1, 9, 10), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    resize([1, 1, 2, 2], data=floats(0, 2, 2, 2), mode="linear"),
    resize(sizes=[2, 3, 2, 3], mode="cubic", antialias=1, exclude_outside=1),
    resize(
        sizes=[2, 3, 4, 9],
        roi=f32([0, 0, -0.25, 0.1, 1, 1, 0.8, 1.3]),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    *(
        resize(sizes=[2, 3, 11, 4], mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ("linear", "cubic")
        for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    ),
    Case("QuantizeLinear", f32([[0.5, 1.5, 2.5, -0.5, 1e9, -1e9]]), f32(1), np.array(3, I8), opset=10),
    Case("QuantizeLinear", IMAGE, floats(5, low=0.01, high=0.02), integers(U8, 5), axis=-2),
    Case(
        "QuantizeLinear", IMAGE, floats(2, 3, 3, 7, low=0.01, high=0.02), integers(I8, 2, 3, 3, 7), axis=2, block_size=2
    ),
    Case("DequantizeLinear", integers(I8, 3, 7), floats(3, 2), integers(I8, 3, 2), block_size=4),
    Case("DequantizeLinear", integers(np.int32, 4), floats(4), axis=0),
    Case("DynamicQuantizeLinear", IMAGE, outputs="111"),
    Case("DynamicQuantizeLinear", np.zeros((2, 2), np.float32), outputs="111"),
    Case("MatMulInteger", integers(U8, 2, 3, 9), integers(U8, 9, 4), np.array(7, U8), integers(U8, 4)),
    Case(
        "ConvInteger",
        integers(U8, 2, 4, 6, 5),
        integers(U8, 6, 2, 3, 2),
        np.array(9, U8),
        group=2,
        auto_pad="SAME_UPPER",
        strides=[2, 1],
    ),
    qlinear("QLinearMatMul", integers(U8, 2, 3, 9), integers(I8, 9, 4) // 2, floats(4, low=0.01, high=0.02)),
    qlinear(
        "QLinearConv",
        integers(U8, 2, 2, 7),
        integers(I8, 3, 2, 3) // 2,
        floats(3, low=0.01, high=0.02),
        i32([900, -70, 0]),
        pads=[1, 2],
    ),
    Case("NonMaxSuppression", floats(2, 40, 4), floats(2, 3, 40).round(1), i64([9]), f32([0.2]), f32([-0.5])),
    Case("NonMaxSuppression", floats(1, 5, 4), floats(1, 1, 5)),
    Case("Unique", strings([["b", "a"], ["b", "c"]]), outputs="1111", sorted=0),
    Case("Unique", i64([[3, 1, 3], [0, 5, 0]]), outputs="1011", axis=1),
    Case("Compress", IMAGE, np.array([False, True, True]), axis=-1),
    Case("Compress", IMAGE, np.array([False, False]), axis=0),
    recurrent("RNN", 1, "11", activations=["Relu", "Tanh"]),
    recurrent("GRU", 3, "11"),
    recurrent("GRU", 3, "11", "reverse", linear_before_reset=1, clip=0.4),
    recurrent("LSTM", 4, "111"),
    recurrent("LSTM", 4, "111", "forward", input_forget=1, clip=0.5),
    recurrent(
        "LSTM",
        4,
        "011",
        "forward",
        activations=["HardSigmoid", "LeakyRelu", "Softsign"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    *(
        Case(
            "GridSample",
            IMAGE,
            floats(2, 4, 6, 2, low=-3, high=3),
            opset=16,
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
        )
        for mode, padding, corners in [
            ("bilinear", "reflection", 0),
            ("bilinear", "reflection", 1),
            ("nearest", "border", 0),
            ("bicubic", "zeros", 1),
            ("bicubic", "reflection", 0),
        ]
    ),
    Case(
        "RoiAlign",
        IMAGE,
        f32([[1, 1, 9, 8], [-3, 2, 20, 2.5]]),
        i64([1, 0]),
        opset=10,
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
    ),
    Case(
        "RoiAlign", IMAGE, f32([[1, 1, 6, 4], [-3, 2, 9, 7]]), i64([1, 0]), output_height=3, output_width=2, mode="max"
    ),
    Case("MaxRoiPool", IMAGE, f32([[1, 1, 1, 9, 8], [0, 6, 2, 30, 5]]), pooled_shape=[2, 3], spatial_scale=0.5),
    Case("Col2Im", floats(2, 12, 12), i64([5, 6]), i64([2, 3]), pads=[1, 0, 1, 0], strides=[2, 1]),
    Case("Einsum", floats(2, 3, 4), floats(4, 5), floats(5, 2), equation="bij,jk,kb->ib"),
    Case("Einsum", floats(2, 1, 3, 4), floats(1, 5, 4, 2), equation="...ij, ...jk"),
    Case("Einsum", i64([2**40, 3]), i64([2**20 + 1, 1]), equation="i,i->"),
    Case("Det", floats(2, 5, 5)),
    Case("DFT", floats(2, 7, 3, 2), i64(12), i64(1), inverse=1),
    Case("DFT", floats(2, 11, 1), i64(6), opset=17, onesided=1),
    Case("STFT", floats(2, 40, 1), i64(7), floats(12)),
    Case("STFT", floats(1, 30, 1), i64(5), None, i64(9), onesided=0),
    Case(
        "StringNormalizer",
        strings(["Ärger", "THE", "ok"]),
        stopwords=["the"],
        case_change_action="LOWER",
        locale="C.UTF-8",
    ),
    *(
        Case("RegexFullMatch", strings(["αβγ", "ÉÀ", "éà", "a.b", "a\nb", "axb"]), pattern=pattern)
        for pattern in (r"\p{Greek}+", "(?i)éà", r"\Qa.b\E", r"(?m)a$\012^b", "(?U)a.+")
    ),
    Case("StringSplit", strings([" a  b c ", "", "x"]), outputs="11"),
    tf_idf("TF"),
    tf_idf("IDF"),
    tf_idf("TFIDF"),
    Case(
        "ai.onnx.ml.CategoryMapper",
        i64([[3, 9, 1]]),
        cats_int64s=[1, 3],
        cats_strings=["one", "three"],
        default_string="?",
    ),
    Case("ai.onnx.ml.LabelEncoder", strings(["b", "z"]), opset=1, classes_strings=["a", "b"]),
    Case("ai.onnx.ml.LabelEncoder", f32([2, 0.5, 7]), keys_floats=[0.5, 2.0], values_int64s=[4, 5], default_int64=9),
    Case("ai.onnx.ml.FeatureVectorizer", floats(2, 3), floats(2, 1), inputdimensions=[2, 2]),
    Case("ai.onnx.ml.Imputer", i64([[1, -1], [-1, 4]]), replaced_value_int64=-1, imputed_value_int64s=[7, 8]),
]

LIKE_ONNX_REFERENCE = [
    Case(
        "DeformConv",
        floats(2, 4, 5, 6),
        floats(6, 2, 2, 3),
        2 * floats(2, 24, 3, 4),
        floats(6),
        floats(2, 12, 3, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
    ),
    Case("DFT", floats(2, 4, 2), i64(7), i64(1), inverse=1, onesided=1),
    resize([2, 1.5], data=integers(U8, 3, 4), mode="cubic"),
]

REFUSALS = [
    (resize([1, 1, 2]), "scales has 3 entries, but must have 4"),
    (resize([1, 1, 0, 2]), "must be positive and finite"),
    (resize([1, 1, 2, 2], [2, 3, 4, 4]), "both scales and sizes"),
    (Case("QuantizeLinear", IMAGE, floats(4)), "must have shape [3]"),
    (Case("Compress", floats(2), np.array([True, False, True])), "condition[2] is true"),
    (Case("RNN", floats(2, 1, 3), floats(1, 4, 3), floats(1, 4, 4), None, i32([3])), "sequence_lens[0] is 3"),
    (Case("GRU", floats(2, 1, 3), floats(1, 4, 3), floats(1, 4, 4)), "must have shape [1, 12, 3]"),
    (Case("RoiAlign", IMAGE, floats(1, 4), i64([2])), "the batch has 2"),
    (Case("RoiAlign", IMAGE, f32([[0, 0, 1e30, 1]]), i64([0])), "region 0 has the corners"),
    (Case("Col2Im", floats(1, 4, 5), i64([3, 3]), i64([2, 2])), "must have shape [1, 4, 4]"),
    (Case("Einsum", floats(2, 3), equation="ij->ik"), "'k' must be in an input's term"),
    (Case("STFT", floats(1, 4, 1), i64(0), floats(2)), "frame_step is 0"),
    (Case("RegexFullMatch", strings(["a"]), pattern=r"(a)\1"), "is no regular expression in RE2's syntax"),
    (Case("RegexFullMatch", strings(["a"]), pattern="(a"), "missing )"),
    (Case("Multinomial", f32([[np.nan, 1]])), "row 0 of the logits is no distribution"),
    (Case("ai.onnx.ml.OneHotEncoder", i64([4]), cats_int64s=[1, 2], zeros=0), "none of the 2 categories"),
    (Case("ai.onnx.ml.LinearRegressor", floats(1, 3), coefficients=[1.0, 2.0]), "the model reads 2 features"),
    (
        Case(
            "ai.onnx.ml.TreeEnsembleRegressor",
            floats(1, 1),
            n_targets=1,
            nodes_modes=["BRANCH_LT"],
            nodes_values=[0.0],
            **{f"nodes_{name}ids": [0] for name in ("tree", "node", "feature", "truenode", "falsenode")},
        ),
        "its nodes form a cycle",
    ),
]


@pytest.mark.parametrize("case", LIKE_ONNX_RUNTIME, ids=str)
def test_matches_onnx_runtime(upflow, tmp_path, case):
    assert_matches(upflow, tmp_path, case)


@pytest.mark.parametrize("case", LIKE_ONNX_REFERENCE, ids=str)
def test_matches_the_onnx_reference(upflow, tmp_path, case):
    assert_matches(upflow, tmp_path, case, ReferenceEvaluator(case.model()).run(None, case.inputs))


@pytest.mark.parametrize(
    ("locale", "action", "expected"),
    [("en_US", "LOWER", "iié"), ("tr_TR.UTF-8", "LOWER", "ıié"), ("az_AZ", "UPPER", "IİÉ"), ("C", "LOWER", "iiÉ")],  # noqa: RUF001
)
def test_case_changes_as_in_the_locale_of_the_node(upflow, tmp_path, locale, action, expected):
    case = Case("StringNormalizer", strings(["IiÉ"]), case_change_action=action, locale=locale)
    assert_matches(upflow, tmp_path, case, [strings([expected])])


def test_nearest_resize_keeps_large_integers_exact(upflow, tmp_path):
    data = i64([2**62 + 1, -5])
    assert_matches(upflow, tmp_path, resize([2], data=data), [data.repeat(2)])


@pytest.mark.parametrize(("case", "cause"), REFUSALS, ids=str)
def test_says_why_it_refuses(upflow, tmp_path, case, cause):
    assert cause in upflow.refusal(*write_run(tmp_path, case.model(), case.inputs), "--device", "reference")


@pytest.mark.parametrize(
    "pattern",
    [
        "a|b*|",
        "(ab?){2,3}c?",
        r"[^\d\s]+?",
        r"(?i)[a-b]+C?",
        r"(?:a*)*b{2,}",
        r"\w+\b.\B.?",
        r"[]\x41-]{1}a{,",
        "(?s:.).é?",
    ],
)
def test_regular_expressions_match_as_pythons_do(upflow, tmp_path, pattern):
    letters = ["", "a", "b", "A", "c", "1", " ", "\n", "é", "]", "a{,"]
    texts = [x + y + z for x in letters for y in letters for z in letters]
    expected = np.array([re.fullmatch(pattern, text, re.ASCII) is not None for text in texts])
    assert expected.any()
    assert_matches(upflow, tmp_path, Case("RegexFullMatch", strings(texts), pattern=pattern), [expected])


def test_a_regular_expression_takes_long_text_without_backtracking(upflow, tmp_path):
    case = Case("RegexFullMatch", strings(["a" * 100_000, "a" * 100_000 + "b"]), pattern="(a+)+b")
    assert_matches(upflow, tmp_path, case, [np.array([False, True])])
