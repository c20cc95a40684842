"""Winograd's inner product, on operands that would defeat it without its balancing and its guards."""

import functools

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import upflow

ROWS, DEPTH, COLUMNS = 23, 384, 200


@functools.cache
def device(target, threads):
    try:
        return upflow.Device("cpu", {"target": target}, runtime=upflow.Runtime(threads=threads))
    except upflow.Error as error:
        assert "this machine runs only" in str(error)
        pytest.skip(f"this machine does not run {target}")


def multiplier(weights, target="avx2-zen", threads=1):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g (float[n, {len(weights)}] x) => (y) {{ y = MatMul(x, w) }}'
    )
    model.graph.initializer.append(numpy_helper.from_array(np.float32(weights), "w"))
    session = upflow.InferenceSession(model, device=device(target, threads), fallback=False)
    return lambda x: session.run(None, {"x": np.float32(x)})[0]


def operands(depth=DEPTH):
    random = np.random.default_rng(depth)
    return np.float32(random.normal(size=(ROWS, depth))), np.float32(random.normal(0, 0.02, (depth, COLUMNS)))


def magnitudes(*shape, decades=6):
    return 10 ** np.random.default_rng(0).uniform(-decades, decades, shape)


def with_outliers(x, count):
    x = x.copy()
    x[:, np.random.default_rng(1).choice(x.shape[1], count, replace=False)] *= 100
    return x


SKEWS = {
    "none": lambda a, b: (a, b),
    "positive rows": lambda a, b: (np.abs(a) + 3, b),
    "all positive": lambda a, b: (np.abs(a), np.abs(b)),
    "rows of any size": lambda a, b: (a * magnitudes(ROWS, 1, decades=30), b),
    "columns of any size": lambda a, b: (a, b * magnitudes(COLUMNS)),
    "features in their own units": lambda a, b: (a * magnitudes(len(b)), b / magnitudes(len(b), 1)),
    "outlying features": lambda a, b: (with_outliers(a, 3), b),
    "outlying weights": lambda a, b: (a, with_outliers(b.T, 3).T),
    "ignored sentinels": lambda a, b: (np.where(np.arange(len(b)) % 7, a, 1e30), (b.T * (np.arange(len(b)) % 7)).T),
    "two loud neighbours": lambda a, b: (a * np.where(np.arange(len(b)) // 2 == 20, 300, 1), b),
    "a resampler": lambda a, b: (a, np.sinc(np.arange(len(b))[:, None] - 0.5 - np.arange(COLUMNS))),
    "a sentinel that a column ignores": lambda a, b: (a + 1e15 * np.eye(1, len(b)), b * (1 - np.eye(*b.shape))),
    "dead channels": lambda a, b: (a * 1e9, b * np.where(np.arange(COLUMNS) % 9, 1, 1e-30)),
    "huge weights": lambda a, b: (a * 1e-30, b * 1e30),
    "a bank of filters": lambda a, b: (a * magnitudes(len(b)), np.triu(np.tril(b), -9)),
}


@pytest.mark.parametrize("depth", [DEPTH, 1544])
@pytest.mark.parametrize("skew", SKEWS)
def test_the_error_is_of_the_order_of_a_plain_sum(skew, depth):
    a, b = (np.float64(np.float32(each)) for each in SKEWS[skew](*operands(depth)))

    def error(target):
        relative = (multiplier(b, target)(a) - a @ b) / np.sqrt(a**2 @ b**2)
        return np.sqrt(np.mean(relative**2))

    assert error("avx2-zen") < 2.5 * error("avx2")


def test_dense_weights_are_summed_in_another_way():
    a, b = operands()
    assert (multiplier(b)(a) != multiplier(b, "avx2")(a)).mean() > 0.5


def test_zeros_and_selections_stay_exact():
    a, b = operands()
    a[3], b[:, 5] = 0, 0
    product = multiplier(b)(a)
    assert not product[3].any() and not product[:, 5].any()
    picks = np.random.default_rng(0).integers(DEPTH, size=COLUMNS)
    np.testing.assert_array_equal(multiplier(np.eye(DEPTH)[:, picks] / 2)(a), a[:, picks] / 2)
    np.testing.assert_array_equal(multiplier(np.eye(DEPTH)[:, picks % 9] / 2)(a), a[:, picks % 9] / 2)
    np.testing.assert_array_equal(multiplier(b)(np.eye(DEPTH)[picks]), b[picks])


def test_whole_numbers_stay_exact():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 9, (ROWS, DEPTH)), random.integers(0, 9000, (DEPTH, COLUMNS))
    np.testing.assert_array_equal(multiplier(b)(a), a @ b)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_row_that_is_not_finite_changes_no_other(odd, threads):
    a, b = operands(1544)
    clean = multiplier(b)(a)
    spoilt = [0, 7, 8, *range(10, 16), ROWS - 1]
    a[spoilt, 900] = odd
    product = multiplier(b, threads=threads)(a)
    np.testing.assert_array_equal(np.delete(product, spoilt, 0), np.delete(clean, spoilt, 0))
    np.testing.assert_array_equal(product[spoilt], np.tile(odd * b[900], (len(spoilt), 1)))


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_stays_in_its_column(odd):
    a, b = operands()
    b[17, 40] = odd
    np.testing.assert_allclose(multiplier(b)(a), np.float64(a) @ b, atol=1e-5)


def test_any_number_of_rows_gives_each_the_same_result():
    a, b = operands()
    multiply = multiplier(b)
    whole = multiply(a)
    for rows in range(2, 13):
        np.testing.assert_array_equal(multiply(a[:rows]), whole[:rows])
    np.testing.assert_allclose(multiply(a[:1]), whole[:1], atol=2e-6)
