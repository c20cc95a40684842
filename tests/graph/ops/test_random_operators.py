"""Each bound is five standard errors wide, and each node has a seed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from one_node import Case, f32, run_upflow
from python_models import model

from upflow import InferenceSession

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


SEEDED = [
    "RandomNormal<seed = 7.0, shape = [1, 64]>()",
    "RandomUniform<seed = 7.0, shape = [1, 64]>()",
    "RandomNormalLike<seed = 7.0>(x)",
    "RandomUniformLike<seed = 7.0>(x)",
    "Bernoulli<seed = 7.0>(x)",
    "Multinomial<seed = 7.0, sample_size = 64>(x)",
    "Dropout<seed = 7>(x, half, yes)",
]
CONSTANTS = "<float half = {0.5}, bool yes = {1}, int64 turns = {4}>"


def first_row(session, rows=1):
    return session.run(None, {"x": np.full((rows, 64), 0.5, np.float32)})[0][0].tobytes()


def seeded(node, device="cpu", **options):
    text = f"(float[N, 64] x) => (float[?, ?] y) {CONSTANTS} {{ drawn = {node} y = Cast<to = 1>(drawn) }}"
    return InferenceSession(model(text), device=device, **options)


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
@pytest.mark.parametrize("node", SEEDED)
def test_each_load_of_a_seeded_node_starts_the_same_series_whatever_the_shapes(node, device):
    one, other = seeded(node, device), seeded(node, device)
    series = [first_row(one) for _ in range(6)]
    assert len(set(series)) == 6
    assert [first_row(other, rows) for rows in (1, 2, 1, 3, 2, 1)] == series


@pytest.mark.parametrize("node", SEEDED[:-1])
def test_cpu_draws_the_series_of_the_reference(node):
    ours, theirs = seeded(node, fallback=False), seeded(node, "reference")
    x = np.random.default_rng(0).random((700, 64), np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(ours.run(None, {"x": x})[0], theirs.run(None, {"x": x})[0])


def test_overlapping_runs_share_out_one_series():
    alone, shared = seeded(SEEDED[2]), seeded(SEEDED[2])
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: first_row(shared, 50), range(40)))
    assert sorted(drawn) == sorted(first_row(alone) for _ in range(40))


def test_two_nodes_with_one_seed_each_have_the_series():
    text = f"(float[N, 64] x) => (float[N, 64] y, float[N, 64] z) {{ y = {SEEDED[2]} z = {SEEDED[2]} }}"
    twins, alone = InferenceSession(model(text)), seeded(SEEDED[2])
    for _ in range(3):
        y, z = twins.run(None, {"x": np.zeros((1, 64), np.float32)})
        assert y.tobytes() == z.tobytes() == first_row(alone)


@pytest.mark.parametrize("node", SEEDED)
def test_a_series_goes_on_through_the_turns_of_a_loop(node):
    text = f"""(float[N, 64] x) => (float[?, ?, ?] y) {CONSTANTS} {{
        y = Loop(turns, yes) <body = b (int64 i, bool go) => (bool again, float[?, ?] out) {{
            again = Identity(go)
            drawn = {node}
            out = Cast<to = 1>(drawn)
        }}>
    }}"""
    looping, alone = InferenceSession(model(text)), seeded(node)
    for _ in range(2):
        turns = looping.run(None, {"x": np.full((1, 64), 0.5, np.float32)})[0]
        assert [turn.tobytes() for turn in turns] == [first_row(alone) for _ in range(4)]
