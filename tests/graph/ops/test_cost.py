"""Nothing here is timed: each large size is one at which a cost that grew wrongly would take many minutes."""

import numpy as np
import pytest
from one_node import Case, assert_same, f32, floats, i64, integers, strings

from upflow import GraphOptimizationLevel, InferenceSession, SessionOptions

ML = "ai.onnx.ml."
ENTRIES = 100_000
WORDS = [f"w{index}" for index in range(ENTRIES)]


def session(case, device="cpu", optimize=True, symbolic=False):
    options = SessionOptions()
    if not optimize:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    return InferenceSession(case.model(symbolic).SerializeToString(), options, device=device)


def search_tree():
    """One tree that finds the whole part of a feature among 2^16."""
    nodes = np.arange(2**17 - 1)
    depths = np.log2(nodes + 1).astype(int)
    is_leaf = depths == 16
    leaves = nodes[is_leaf].tolist()
    return Case(
        ML + "TreeEnsembleRegressor",
        f32([[1234.5]]),
        n_targets=1,
        nodes_treeids=[0] * nodes.size,
        nodes_nodeids=nodes.tolist(),
        nodes_featureids=[0] * nodes.size,
        nodes_values=((nodes + 1.5 - 2**depths) * 2 ** (16 - depths)).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LT").tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * nodes + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * nodes + 2).tolist(),
        target_treeids=[0] * len(leaves),
        target_nodeids=leaves,
        target_ids=[0] * len(leaves),
        target_weights=np.arange(len(leaves), dtype=float).tolist(),
    )


TABLES = {
    "tree": (search_tree, 1234),
    "labels": (
        lambda: Case(ML + "LabelEncoder", strings([["w77"]]), keys_strings=WORDS, values_int64s=range(ENTRIES)),
        77,
    ),
    "categories": (
        lambda: Case(ML + "CategoryMapper", i64([[9]]), cats_strings=WORDS, cats_int64s=range(ENTRIES)),
        "w9",
    ),
    "stop words": (lambda: Case("StringNormalizer", strings(["W5"]), stopwords=WORDS), ""),
    "pattern": (lambda: Case("RegexFullMatch", strings([["w4321"]]), pattern="|".join(WORDS)), True),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_prepared_once_for_all_runs_and_shapes(name):
    make, expected = TABLES[name]
    case = make()
    model = case.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    loaded = InferenceSession(model.SerializeToString())
    feeds = [{"x0": case.inputs["x0"].repeat(rows, axis=0)} for rows in range(1, 21)]  # More than a model remembers.
    for run in range(10_000):
        assert loaded.run(None, feeds[run % len(feeds)])[0].flat[-1] == expected


def complex_of(parts):
    return parts[..., 0] + 1j * parts[..., 1]


@pytest.mark.parametrize("inverse", [0, 1])
def test_a_fourier_transform_of_each_length_is_numpys(inverse):
    case = Case("DFT", floats(2, 1, 2).astype(float), inverse=inverse)
    loaded = session(case, symbolic=True)
    for length in [*range(1, 70), 134, 360, 59 * 61, 1024]:
        signal = floats(2, length, 2).astype(float)
        expected = (np.fft.ifft if inverse else np.fft.fft)(complex_of(signal))
        np.testing.assert_allclose(complex_of(loaded.run(None, {"x0": signal})[0]), expected, atol=1e-11)


@pytest.mark.parametrize("op", ["DFT", "STFT"])
def test_a_fourier_transform_of_a_prime_length_is_fast(op):
    signal = floats(1, 131_071, 1).astype(float)
    case = Case(op, signal, *[i64(1)] * (op == "STFT"), onesided=1)
    spectrum = complex_of(session(case).run(None, case.inputs)[0])
    np.testing.assert_allclose(spectrum.ravel(), np.fft.rfft(signal.ravel()), atol=1e-9)


EQUATIONS = [
    ("ij,jk,kl->il", "3 4", "4 5", "5 2"),
    ("bhqd,bhkd->bhqk", "2 3 4 5", "2 1 6 5"),
    ("bqhd,hdm->mbq", "2 3 4 5", "4 5 6"),
    ("abcd,ced->eba", "2 3 4 5", "4 6 5"),
    ("ij,jk->ik", "3 1", "4 2"),
    ("ij,jk->ki", "3 0", "0 2"),
    ("iij,jkl,m->ki", "3 3 4", "4 2 5", "2"),
    ("bi,oij,bj->bo", "2 3", "5 3 4", "2 4"),
    ("...i,...i,...i", "2 1 3", "4 3", "1"),
    ("ab,bc,cd,de,ef,fg,ga->", *["2 2"] * 7),
    ("i,j,k->kji", "2", "3", "4"),
]


@pytest.mark.parametrize(("device", "optimize"), [("cpu", True), ("reference", False), ("ascend-emu", True)])
@pytest.mark.parametrize("row", EQUATIONS, ids=lambda row: row[0])
def test_contracting_in_pairs_gives_numpys_result(row, device, optimize):
    equation, *shapes = row
    operands = [floats(*map(int, shape.split())) for shape in shapes]
    case = Case("Einsum", *operands, equation=equation)
    expected = [np.asarray(np.einsum(equation, *operands))]
    assert_same(session(case, device, optimize).run(None, case.inputs), expected)
    assert_same(session(case, device, optimize, symbolic=True).run(None, {"x0": operands[0]}), expected)


def test_a_contraction_of_integers_wraps():
    operands = [integers(np.int32, 3, 3) for _ in range(3)]
    case = Case("Einsum", *operands, equation="ij,jk,kl->il")
    assert_same(session(case).run(None, case.inputs), [operands[0] @ operands[1] @ operands[2]])


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
def test_the_intermediates_of_a_contraction_do_not_overflow_16_bits(device):
    large, small = np.full((2, 2), 2**10, np.float16), np.full((2, 2), 2**-12, np.float16)
    for operands in [(large, large, small), (small, large, large)]:
        case = Case("Einsum", *operands, equation="ij,jk,kl->il")
        assert_same(session(case, device).run(None, case.inputs), [large])


@pytest.mark.parametrize(
    ("device", "optimize"), [("cpu", True), ("cpu", False), ("reference", True), ("ascend-emu", False)]
)
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ab,bc,cd,de,ef,fg,gh->ah", [(30, 30)] * 7),
        ("i,j,j,i->", [(300_000,)] * 4),
        ("ai,bj->ab", [(1, 300_000)] * 2),
    ],
    ids=["chain", "order", "separate sums"],
)
def test_a_contraction_avoids_the_product_of_all_extents(equation, shapes, device, optimize):
    operands = [floats(*shape, low=0) for shape in shapes]
    case = Case("Einsum", *operands, equation=equation)
    expected = np.einsum(equation, *(operand.astype(float) for operand in operands), optimize=True)
    assert_same(session(case, device, optimize).run(None, case.inputs), [f32(expected)])
