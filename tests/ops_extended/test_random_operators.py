"""Each bound is five standard errors wide, and each node has a seed."""

import numpy as np
import pytest
from one_node import Case, f32, run_upflow

COUNT = 40_000
ZEROS = np.zeros(COUNT, np.float32)


@pytest.fixture
def draw(upflow, tmp_path):
    return lambda case: run_upflow(upflow, tmp_path, case.model(), case.inputs)[0]


def assert_frequency(happened, probability):
    assert abs(happened.mean() - probability) <= 5 * np.sqrt(probability * (1 - probability) / happened.size)


@pytest.mark.parametrize(
    "case",
    [
        Case("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0, seed=1.0),
        Case("RandomNormalLike", ZEROS, mean=3.0, scale=2.0, seed=2.0, dtype=11),
    ],
    ids=str,
)
def test_normal_numbers_have_the_quantiles_of_their_distribution(draw, case):
    standard = (draw(case) - 3) / 2
    for quantile, probability in [(-2, 0.02275), (-1, 0.15866), (0, 0.5), (0.5, 0.69146), (3, 0.99865)]:
        assert_frequency(standard < quantile, probability)
    assert_frequency(standard[::2] * standard[1::2] > 0, 0.5)


@pytest.mark.parametrize(
    "case",
    [
        Case("RandomUniform", shape=[COUNT], low=-1.0, high=3.0, seed=3.0),
        Case("RandomUniformLike", ZEROS.astype(np.float16), low=-1.0, high=3.0, seed=4.0),
    ],
    ids=str,
)
def test_uniform_numbers_fill_a_half_open_interval_evenly(draw, case):
    numbers = draw(case)
    assert numbers.min() >= -1 and numbers.max() < 3
    for start in range(-1, 3):
        assert_frequency(np.floor(numbers) == start, 0.25)


def test_bernoulli_gives_one_with_the_probability_of_its_input(draw):
    probabilities = [0, 0.1, 0.75, 1]
    drawn = draw(Case("Bernoulli", f32([probabilities] * COUNT), seed=5.0, dtype=9))
    for column, probability in zip(drawn.T, probabilities):
        assert_frequency(column, probability)


def test_multinomial_draws_by_the_softmax_of_each_row(draw):
    logits = f32([[0, np.log(3), -np.inf], [500, 500, 500]])
    drawn = draw(Case("Multinomial", logits, sample_size=COUNT, seed=6.0))
    for row, probabilities in zip(drawn, [[0.25, 0.75, 0], [1 / 3] * 3]):
        for index, probability in enumerate(probabilities):
            assert_frequency(row == index, probability)


def test_only_an_equal_seed_repeats_the_numbers(draw):
    first, again, other, *unseeded = (
        draw(Case("RandomNormal", shape=[8], seed=seed)) for seed in (1.0, 1.0, 2.0, None, None)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert (unseeded[0] != unseeded[1]).any()
