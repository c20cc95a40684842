"""The corners of ai.onnx.ml, Tokenizer and CDist, where ONNX Runtime's behaviour is what exporters rely on."""

import numpy as np
import pytest
from one_node import Case, assert_matches, f32, floats, i64, strings, write_run

ML = "ai.onnx.ml."
ROWS = f32([[0], [1]])
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX"]
TEXTS = strings([["Thé cat, a  dog;x", ""], ["a\nb", "abab ab"]])


def stump(op, votes, **attributes):
    """The first row reaches leaf 1, and the second leaf 2. A vote is (leaf, target, weight)."""
    prefix, outputs = ("class", "11") if op == "Classifier" else ("target", "1")
    leaves, targets, weights = zip(*votes)
    return Case(
        f"{ML}TreeEnsemble{op}",
        ROWS,
        outputs=outputs,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_values=[0.5, 0.0, 0.0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        **{f"{prefix}_treeids": [0] * len(votes), f"{prefix}_nodeids": leaves},
        **{f"{prefix}_ids": targets, f"{prefix}_weights": weights},
        **attributes,
    )


def tokenizer(texts=TEXTS, mark=0, mincharnum=1, **attributes):
    return Case("com.microsoft.Tokenizer", texts, mark=mark, mincharnum=mincharnum, pad_value="#", **attributes)


REPEATED_VOTES = [(2, 0, 0.7), (1, 0, 0.2), (2, 0, 0.1), (1, 0, 0.4)]
TWO_CLASSES = {"outputs": "11", "classlabels_ints": [5, 7]}
LIKE_ONNX_RUNTIME = [
    *(
        stump("Regressor", votes, n_targets=len(bases), aggregate_function=aggregate, base_values=bases)
        for votes, bases in [(REPEATED_VOTES, [0.5]), ([*REPEATED_VOTES, (1, 1, 0.3), (2, 1, -0.3)], [0.5, 2.0])]
        for aggregate in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    stump("Classifier", [(1, 1, -1.0), (1, 2, -2.0), (2, 2, -1.0)], classlabels_int64s=[5, 7, 9]),
    *(
        case
        for transform in TRANSFORMS
        for common in [{"post_transform": transform}]
        for case in [
            stump("Regressor", REPEATED_VOTES, n_targets=1, **common),
            stump("Classifier", [(1, 0, -0.2), (2, 0, 0.7)], classlabels_int64s=[5, 7], base_values=[0.1], **common),
            Case(ML + "LinearRegressor", ROWS, coefficients=[0.5], intercepts=[0.2], **common),
            Case(ML + "LinearClassifier", ROWS, coefficients=[0.5], intercepts=[-0.2], **TWO_CLASSES, **common),
            Case(ML + "SVMRegressor", ROWS, coefficients=[0.5], rho=[0.2], kernel_params=[0.0] * 3, **common),
            Case(
                ML + "SVMClassifier",
                ROWS,
                coefficients=[1.0, -0.5],
                support_vectors=[1.0, 1.0],
                vectors_per_class=[1, 1],
                rho=[-0.2],
                kernel_params=[0.0] * 3,
                **TWO_CLASSES,
                **common,
            ),
        ]
    ),
    Case(ML + "LabelEncoder", i64([1]), keys_int64s=[1, 1], values_int64s=[3, 4]),
    Case(ML + "LabelEncoder", f32([np.nan, -0.0, 2]), opset=4, keys_floats=[np.nan, 0.0], values_floats=[3.0, 4.0]),
    Case(ML + "CategoryMapper", i64([1]), cats_int64s=[1, 1], cats_strings=["a", "b"]),
    Case(ML + "OneHotEncoder", f32([1.5, 2, 3]), cats_int64s=[1, 2, 1]),
    tokenizer(tokenexp="[a-z]+", mincharnum=2),
    tokenizer(tokenexp="a|ab|abab", mark=1),
    tokenizer(tokenexp=r"\b\pL*"),
    tokenizer(tokenexp=".", mark=1),
    tokenizer(separators=[""]),
    tokenizer(separators=[" +", "[,;]"], mark=1),
    tokenizer(separators=[" "], mincharnum=4),
    tokenizer(strings(["", " "]), separators=[" "], mark=1),
    Case("com.microsoft.CDist", floats(4, 3), floats(5, 3)),
    Case("com.microsoft.CDist", floats(4, 3).astype(float), floats(1, 3).astype(float), metric="euclidean"),
]

REFUSALS = [
    (tokenizer(), "it needs separators or a tokenexp"),
    (tokenizer(separators=["("]), "is no regular expression"),
    (tokenizer(tokenexp=".", mincharnum=2), "its tokens are single characters"),
    (Case("com.microsoft.CDist", floats(1, 2), floats(1, 3)), "2 and 3 differ"),
    (Case("com.microsoft.CDist", floats(1, 2), floats(1, 2), metric="cosine"), "cosine"),
    (stump("Regressor", [(1, 1, 1.0)], n_targets=1), "a leaf's target is 1"),
]


@pytest.mark.parametrize("case", LIKE_ONNX_RUNTIME, ids=str)
def test_matches_onnx_runtime(upflow, tmp_path, case):
    assert_matches(upflow, tmp_path, case)


@pytest.mark.parametrize(("case", "cause"), REFUSALS, ids=str)
def test_says_why_it_refuses(upflow, tmp_path, case, cause):
    assert cause in upflow.refusal(*write_run(tmp_path, case.model(), case.inputs), "--device", "reference")


def test_a_label_is_that_of_the_highest_score(upflow, tmp_path):
    """ONNX Runtime gives 1 for both rows, which is not even a label."""
    case = stump("Classifier", [(1, 0, 0.8), (1, 1, 0.2), (2, 0, 0.3), (2, 1, 0.7)], classlabels_int64s=[5, 7])
    assert_matches(upflow, tmp_path, case, [i64([5, 7]), f32([[0.8, 0.2], [0.3, 0.7]])])


def test_the_distance_between_close_points_far_from_the_origin_is_exact(upflow, tmp_path):
    case = Case("com.microsoft.CDist", f32([[1e6, 1e6]]), f32([[1e6 + 3, 1e6 + 4]]), metric="euclidean")
    assert_matches(upflow, tmp_path, case, [f32([[5]])])
