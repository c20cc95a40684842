"""The CPU's kernels for classical models, text, detection and signals, at sizes that fill their blocks and threads.

Each runs without a fallback, agrees with the reference, and gives the same bits on any number of threads.
"""

from functools import cache
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import upflow

TARGETS = ["auto", "avx2", "baseline"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Features and thresholds come from one short list, so that many comparisons are ties.
EDGES = [-np.inf, -2, -1e-45, -0.0, 0, 0.1, 1, 1 + 2**-30, 3, 1e39, np.inf, np.nan]


@pytest.fixture
def random() -> np.random.Generator:
    return np.random.default_rng(0)


@cache
def device(name: str, threads: int = 1, target: str = "auto") -> upflow.Device:
    try:
        return upflow.Device(
            name, runtime=upflow.Runtime(threads=threads), options={"target": target} if name == "cpu" else {}
        )
    except upflow.Error as error:
        pytest.skip(f"this machine lacks the target: {error}")


def one_node(op: str, inputs: list[Any], outputs: int, **attributes: Any) -> tuple[onnx.ModelProto, dict[str, Any]]:
    domain, _, name = op.rpartition(".")
    feed = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs) if value is not None}
    names = [f"x{index}" * (value is not None) for index, value in enumerate(inputs)]
    node = helper.make_node(name, names, [f"y{index}" for index in range(outputs)], domain=domain, **attributes)
    ports = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for key, x in feed.items()
    ]
    graph = helper.make_graph([node], name, ports, [onnx.ValueInfoProto(name=output) for output in node.output])
    opsets = {"": 21, "ai.onnx.ml": 5 if name == "TreeEnsemble" else 3, "com.microsoft": 1}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()]), feed


def check(op: str, *inputs: Any, outputs: int = 1, error: float = 0, target: str = "auto", **attributes: Any) -> None:
    """`error` is what floats may differ by, as a share of the largest finite result."""
    model, feed = one_node(op, list(inputs), outputs, **attributes)
    expected, alone, shared = (
        upflow.InferenceSession(model, device=each, fallback=False).run(None, feed)
        for each in (device("reference"), device("cpu", 1, target), device("cpu", 3, target))
    )
    for right, first, second in zip(expected, alone, shared, strict=True):
        assert_array_equal(second, first, strict=True)
        if right.dtype.kind == "f" and error:
            assert_allclose(first, right, rtol=0, atol=error * np.abs(right[np.isfinite(right)]).max(), strict=True)
        else:
            assert_array_equal(first, right, strict=True)


def normal(random: np.random.Generator, *shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def edges(random: np.random.Generator, dtype: Any, *shape: int) -> Any:
    with np.errstate(over="ignore"):
        return random.choice(EDGES if np.dtype(dtype).kind == "f" else [-2, 0, 1, 3], shape).astype(dtype)


def numbered_trees(random: np.random.Generator, prefix: str, targets: list[int]) -> dict[str, Any]:
    """19 trees, from a lone leaf to hundreds of nodes, numbered with gaps. A leaf votes for any of `targets`."""
    nodes: list[tuple[int, int, str]] = []
    for tree in random.permutation(19).tolist():
        pending = [0]
        while pending:
            number = pending.pop()
            is_leaf = number > (500 if tree == 0 else 60) or random.random() < (0 if tree == 0 else 0.2)
            nodes.append((tree, number, "LEAF" if is_leaf else random.choice(MODES)))
            pending += [] if is_leaf else [2 * number + 1, 2 * number + 2]
    trees, numbers, modes = zip(*nodes)
    votes = [(*node[:2], each) for node in nodes for each in targets if node[2] == "LEAF" and random.random() < 0.3]
    return {
        "nodes_treeids": trees,
        "nodes_nodeids": numbers,
        "nodes_modes": modes,
        "nodes_truenodeids": [2 * number + 1 for number in numbers],
        "nodes_falsenodeids": [2 * number + 2 for number in numbers],
        "nodes_featureids": random.integers(5, size=len(nodes)),
        "nodes_values_as_tensor": numpy_helper.from_array(edges(random, np.float64, len(nodes))),
        "nodes_missing_value_tracks_true": random.integers(2, size=len(nodes)),
        **dict(zip((f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids"), zip(*votes))),
        f"{prefix}_weights": random.choice([-1, -0.0, 0.25, 0.5], len(votes)),
    }


@pytest.mark.parametrize(("rows", "target"), [(1, "auto"), (8, "avx2"), (1003, "auto"), (77, "baseline")])
@pytest.mark.parametrize(
    ("dtype", "aggregate"), [(np.float32, "SUM"), (np.float64, "AVERAGE"), (np.int64, "MIN"), (np.float32, "MAX")]
)
def test_a_forest_takes_every_kind_of_branch_as_the_reference_does(random, rows, target, dtype, aggregate):
    trees = numbered_trees(random, "target", [0, 1, 3])
    features = edges(random, dtype, rows, 6)
    check(
        "ai.onnx.ml.TreeEnsembleRegressor", features, target=target, n_targets=4, aggregate_function=aggregate, **trees
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize(("labels", "voted"), [("ab", [0]), ("ab", [0, 1]), ("abcd", [1, 2, 3])])
def test_a_forest_classifies(random, labels, voted, transform):
    trees = numbered_trees(random, "class", voted) | {"classlabels_strings": list(labels), "post_transform": transform}
    check("ai.onnx.ml.TreeEnsembleClassifier", edges(random, np.float32, 203, 5), outputs=2, error=1e-6, **trees)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_trees_may_test_sets_and_share_their_nodes(random, dtype):
    count = 60
    modes = random.choice([0, 3, 4, 5, 6, 6, 6], count).astype(np.uint8)
    members = [[*random.choice(EDGES[:-1], random.integers(8)), np.nan] for mode in modes if mode == 6]
    with np.errstate(over="ignore"):
        tables = {"membership_values": numpy_helper.from_array(np.concatenate(members).astype(dtype))}
    for side in ("true", "false"):
        children = np.arange(count) + random.integers(1, 15, count)
        tables |= {f"nodes_{side}leafs": (children >= count) * 1, f"nodes_{side}nodeids": children % count}
    check(
        "ai.onnx.ml.TreeEnsemble",
        edges(random, dtype, 500, 4),
        n_targets=3,
        tree_roots=[0, 1, 2, 2, 30, 59],
        nodes_modes=numpy_helper.from_array(modes),
        nodes_featureids=random.integers(4, size=count),
        nodes_splits=numpy_helper.from_array(edges(random, dtype, count)),
        nodes_missing_value_tracks_true=random.integers(2, size=count),
        leaf_targetids=random.integers(3, size=15),
        leaf_weights=numpy_helper.from_array(normal(random, 15).astype(dtype)),
        **tables,
    )


@pytest.mark.parametrize(("rows", "dtype"), [(1, np.float32), (700, np.float32), (9, np.int64)])
def test_a_linear_model_sums_many_features(random, rows, dtype):
    tables = {"coefficients": normal(random, 19 * 900), "intercepts": normal(random, 19), "classlabels_ints": range(19)}
    check("ai.onnx.ml.LinearClassifier", (3 * normal(random, rows, 900)).astype(dtype), outputs=2, error=1e-5, **tables)


@pytest.mark.parametrize(
    ("kernel", "target"),
    [("LINEAR", "auto"), ("POLY", "auto"), ("SIGMOID", "auto"), *(("RBF", each) for each in TARGETS)],
)
def test_support_vectors_duel(random, kernel, target):
    # Distances must not lose their digits to features that lie far from zero.
    centre = 1000 if kernel == "RBF" else 0
    features = normal(random, 150, 7) + centre
    tables = {"kernel_type": kernel, "kernel_params": [0.1, 0.5, 3], "support_vectors": normal(random, 7 * 99) + centre}
    duels = {"vectors_per_class": [70, 0, 29], "classlabels_ints": [4, 5, 6], "rho": normal(random, 3)}
    duels |= {"coefficients": normal(random, 2 * 99), **tables}
    for platt in ({}, {"prob_a": -np.abs(normal(random, 3)) / 10, "prob_b": normal(random, 3)}):
        check("ai.onnx.ml.SVMClassifier", features, outputs=2, error=1e-5, target=target, **duels, **platt)
    tables |= {"n_supports": 99, "coefficients": normal(random, 99), "rho": [0.5]}
    check("ai.onnx.ml.SVMRegressor", features.astype(np.float64), error=1e-5, target=target, **tables)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_features_are_prepared(random, dtype):
    x = (3 * normal(random, 3000, 37)).astype(dtype)
    x[5] = 0
    check("ai.onnx.ml.Scaler", x, error=1e-6, offset=normal(random, 37), scale=[0.3])
    for norm in ("MAX", "L1", "L2"):
        check("ai.onnx.ml.Normalizer", x, error=1e-6, norm=norm)
    check("ai.onnx.ml.Binarizer", x, threshold=0.5)
    check("ai.onnx.ml.FeatureVectorizer", x, x[:, :2].astype(np.float32), inputdimensions=[30, 4])
    check("ai.onnx.ml.ArrayFeatureExtractor", x, [3, -1, 3, 0, 20])
    imputed = {"imputed_value_floats": normal(random, 37), "imputed_value_int64s": range(37)}
    check("ai.onnx.ml.Imputer", edges(random, dtype, 3000, 37), replaced_value_float=np.nan, **imputed)
    check("ai.onnx.ml.OneHotEncoder", x, cats_int64s=[3, -1, 0, 3, 1 << 40])


def test_a_norm_survives_squares_that_overflow_or_vanish():
    check("ai.onnx.ml.Normalizer", [[3e200, 4e200], [3e-200, -4e-200]], error=1e-6, norm="L2")
    check("ai.onnx.ml.Normalizer", np.float32([[3e38, 3e38], [3e-44, 4e-44]]), error=1e-6, norm="L2")


def sentences(random: np.random.Generator, count: int) -> Any:
    pieces = [*"abAZ_09  \t\n\v.,-]^\\é中", "ab", " the "]
    return np.array(["".join(random.choice(pieces, random.integers(60))) for _ in range(count)], object)


@pytest.mark.parametrize(
    "patterns",
    [
        *(
            {"tokenexp": each}
            for each in (".", "[a-zA-Z0-9_]+", r"\w+", r"\S+", r"[^\s,\]-]+", r"[\W\d]+", "a+", r"\.+")
        ),
        {"separators": [" ", "[.]", r"\\", r"\s+", ","]},
        {"separators": ["[^a-z]"]},
    ],
    ids=str,
)
def test_a_class_of_characters_tokenizes_as_re2_does(random, patterns):
    for fewest in (1,) if patterns == {"tokenexp": "."} else (1, 2):
        settings = {"pad_value": "#", "mark": fewest - 1, "mincharnum": fewest}
        check("com.microsoft.Tokenizer", sentences(random, 400), **settings, **patterns)


@pytest.mark.parametrize(
    "pattern", [r"\w\w+", "[a]b]+", "[[:alpha:]]+", r"\pL+", "é+", "a|b+", ".+", "a*", r"a\+", r"\b+"]
)
def test_any_other_pattern_is_left_to_re2(pattern):
    settings = {"pad_value": "#", "mark": 0, "mincharnum": 1, "tokenexp": pattern}
    model, _ = one_node("com.microsoft.Tokenizer", [np.array(["a"], object)], 1, **settings)
    with pytest.raises(upflow.Error, match="more than a run of one class"):
        upflow.InferenceSession(model, device=device("cpu"), fallback=False)


def test_strings_are_split_joined_and_picked(random):
    texts = sentences(random, 600).reshape(200, 3)
    for settings in ({}, {"maxsplit": 2}, {"delimiter": "ab"}, {"delimiter": " ", "maxsplit": 1}):
        check("StringSplit", texts, outputs=2, **settings)
    check("StringConcat", texts[:, None], texts[:2, :1])
    check("Equal", texts, texts[7])
    check("Concat", texts, texts[:, :1], texts[:, :0], axis=1)
    check("Gather", texts, [[2, -3]], axis=1)
    check("StringNormalizer", texts.ravel(), case_change_action="UPPER", stopwords=["", texts[0, 0].upper()])


@pytest.mark.parametrize(("mode", "shortest"), [("TF", 1), ("IDF", 2), ("TFIDF", 1)])
def test_n_grams_are_counted(random, mode, shortest):
    pool = random.integers(9, size=8 + 2 * 40 + 3 * 90)
    tables = {
        "ngram_counts": [0, 8, 88],
        "ngram_indexes": random.integers(100, size=138),
        "weights": normal(random, 138),
    }
    tables |= {"mode": mode, "min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": 2}
    items = random.integers(10, size=(90, 50))
    check("TfIdfVectorizer", items, pool_int64s=pool, **tables)
    check("TfIdfVectorizer", items.astype(str).astype(object), pool_strings=pool.astype(str).tolist(), **tables)


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.int64])
def test_elements_are_found_and_kept(random, dtype):
    x = edges(random, np.float32 if dtype is bool else dtype, 50, 3, 1001).astype(dtype)
    check("NonZero", x)
    check("Compress", x, random.random(x.size - 5) < 0.3)
    check("Compress", x, [True, False, True], axis=1)


@pytest.mark.parametrize(("dtype", "k"), [(np.float32, 5), (np.float16, 700), (np.int8, 40), (np.float64, 1)])
def test_threads_share_one_long_slice_of_top_k(random, dtype, k):
    x = (30 * normal(random, 1, 150_001)).astype(dtype)
    x[0, ::40_000] = edges(random, dtype, 4)
    for largest in (0, 1):
        check("TopK", x, [k], outputs=2, largest=largest)


@pytest.mark.parametrize(("centres", "most", "least"), [(0, 2000, None), (1, 30, np.float32([0.5]))])
def test_boxes_suppress_each_other(random, centres, most, least):
    corners = random.integers(40, size=(2, 1500, 2))
    sizes = random.integers(-1, 9, size=(2, 1500, 2))
    boxes = np.concatenate([corners, sizes if centres else corners + sizes], axis=2).astype(np.float32)
    scores = np.round(normal(random, 2, 3, 1500), 2)
    scores[:, 0, ::100] = np.nan
    scores[:, 1] = -np.sort(-scores[:, 1])
    check("NonMaxSuppression", boxes, scores, [most], np.float32([0.25]), least, center_point_box=centres)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("padding", "align", "extents", "target"),
    [("zeros", 0, (9, 14), "auto"), ("border", 1, (1, 5), "avx2"), ("reflection", 0, (6, 7), "baseline"),
     ("reflection", 1, (8,), "auto")],
)  # fmt: skip
def test_a_grid_samples_anywhere(random, mode, padding, align, extents, target):
    image = normal(random, 2, 5, *extents)
    image[0, 0].flat[2] = np.nan
    grid = normal(random, 2, *(37, 41)[: len(extents)], len(extents))
    grid.flat[:60] = random.choice([-1, 1, 0, np.nan, 1e6, -np.inf if padding != "reflection" else 3], 60)
    check("GridSample", image, grid, error=1e-6, target=target, mode=mode, padding_mode=padding, align_corners=align)


@pytest.mark.parametrize(
    ("mode", "ratio", "target"), [("avg", 0, "auto"), ("avg", 2, "avx2"), ("max", 0, "baseline"), ("max", 3, "auto")]
)
def test_regions_are_pooled(random, mode, ratio, target):
    regions = random.uniform(-10, 50, (60, 4)).astype(np.float32)
    regions[:2] = [[-1e6, -1e5, 1e6, 30], [5, 5, 5, 5]]
    settings = {"mode": mode, "sampling_ratio": ratio, "output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    image = normal(random, 2, 70, 17, 20)
    check("RoiAlign", image, regions, random.integers(2, size=60), error=1e-6, target=target, **settings)


@pytest.mark.parametrize("length", [1, 2, 20, 64, 3 * 7 * 31, 400, 37, 2 * 509])
def test_fourier_transforms_take_any_length(random, length):
    check("STFT", normal(random, 3, length + 70, 1), 7, normal(random, length), error=1e-7)
    signals = random.standard_normal((3, length, 5, 2))
    check("DFT", signals, None, 1, error=1e-13, inverse=1)
    check("DFT", signals[:, : length // 2 + 1], length, 1, error=1e-13, inverse=1, onesided=1)


@pytest.mark.parametrize(("dtype", "mode"), [(np.uint8, "linear"), (np.int8, "cubic"), (np.int32, "linear")])
def test_interpolated_integers_are_rounded_and_saturated(random, dtype, mode):
    # Halving and doubling have weights that binary fractions hold exactly, so ties are ties on both backends.
    image = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (1, 3, 60, 50), dtype, endpoint=True)
    check("Resize", image, None, None, [1, 3, 30, 100], mode=mode)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("axis", "last"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_an_extreme_is_found_among_ties_and_nans(random, op, axis, last):
    x = edges(random, np.float32, 5, 19)
    x[:2, :9] = random.choice([-0.0, 0.0], (2, 9))
    x[2:, :9] = x[:2, 9:] = -1 if op == "ArgMax" else 1
    check(op, x, axis=axis, select_last_index=last)


def test_huge_angles_keep_their_accuracy(random):
    angles = normal(random, 300) * np.float32(10) ** random.integers(0, 30, 300).astype(np.float32)
    angles[:2] = np.inf, np.nan
    for op in ("Sin", "Cos"):
        check(op, angles, error=2e-7)


@pytest.mark.parametrize(("op", "gates"), [("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("batch", "units", "directions"), [(1, 150, 2), (13, 40, 1), (1, 300, 1)])
def test_threads_take_directions_items_or_columns_of_a_recurrent_layer(random, op, gates, batch, units, directions):
    weights, recurrence = (normal(random, directions, gates * units, depth) / 10 for depth in (7, units))
    lengths = random.integers(4, 7, batch, np.int32)
    settings = {"hidden_size": units, "direction": "bidirectional" if directions == 2 else "reverse"}
    check(op, normal(random, 6, batch, 7), weights, recurrence, None, lengths, outputs=2, error=1e-5, **settings)
