"""The helpers' own logic, on a stand-in for Ray. on_ray/ has the tests that need the real one."""

import asyncio
import importlib
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock, patch

import numpy as np
import pytest
from python_models import model, zip_map

import upflow

# Each row depends on the others.
SHARES = model("(float[n] x) => (float[n] y) { total = ReduceSum(x)  y = Div(x, total) }")


class Batch:
    """serve.batch: calls the method once enough requests are waiting."""

    def __init__(self, method):
        self.method, self.waiting = method, []

    def __get__(self, owner, _):
        self.owner = owner
        return self

    def set_max_batch_size(self, size):
        self.size = size

    def set_batch_wait_timeout_s(self, seconds):
        pass

    async def __call__(self, request):
        future = asyncio.get_running_loop().create_future()
        self.waiting.append((request, future))
        if len(self.waiting) == self.size:
            requests, futures = zip(*self.waiting)
            self.waiting = []
            for each, answer in zip(futures, await self.method(self.owner, list(requests))):
                each.set_result(answer)
        return await future


@pytest.fixture
def serve():
    ray = MagicMock(__spec__=ModuleSpec("ray", None), ObjectRef=type("ObjectRef", (), {}))
    ray.is_initialized.return_value = False
    ray.serve.deployment.return_value = lambda deployment: deployment
    ray.serve.batch = Batch
    fakes = {"ray": ray} | {name: MagicMock() for name in ("starlette", "starlette.requests", "starlette.responses")}
    with patch.dict(sys.modules, fakes):
        yield importlib.import_module("upflow.ray.serve")


def ask(deployment, *requests):
    async def at_once():
        return await asyncio.wait_for(asyncio.gather(*(deployment.run({"x": x}) for x in requests)), 600)

    return [answer["y"] for answer in asyncio.run(at_once())]


def test_one_clients_request_does_not_change_anothers_answer(serve):
    deployment = serve.Deployment(SHARES)
    assert [y.tolist() for y in ask(deployment, *[[1, 3]] * 16)] == [[0.25, 0.75]] * 16
    assert deployment.stats()["runs"] == 16


def test_requests_are_joined_if_asked_and_maps_are_split_again(serve):
    deployment = serve.Deployment(zip_map([4, 5], "(float[n, 2] x)"), max_batch_size=2)
    assert ask(deployment, [[1, 2]], [[3, 4], [5, 6]]) == [[{4: 1, 5: 2}], [{4: 3, 5: 4}, {4: 5, 5: 6}]]
    assert deployment.stats()["runs"] == 1


def test_json_has_maps_and_no_nan(serve):
    assert serve._as_json([{"cat": 1.0, "dog": float("nan")}]) == [{"cat": 1.0, "dog": None}]


@pytest.fixture
def data(serve):
    return importlib.import_module("upflow.ray.data")


def test_rows_of_several_shapes_keep_their_order(data):
    source = model("(float[n, k] x) => (y, top) { y = Neg(x)  top = ArgMax<axis = 1, keepdims = 0>(x) }")
    rows = np.fromiter(map(np.array, [[1, 2], [5, 4, 3], [7, 6], [8]]), object)
    result = data.Predictor(source)({"id": np.arange(4), "x": rows})
    assert [row.tolist() for row in result["y"]] == [[-1, -2], [-5, -4, -3], [-7, -6], [-8]]
    assert (result["id"].tolist(), result["top"].tolist(), result["top"].dtype) == ([0, 1, 2, 3], [1, 0, 0, 0], "int64")


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_model_with_a_fixed_batch_takes_any_number_of_rows(data, count):
    x = np.arange(3 * count).reshape(count, 3)
    result = data.Predictor(model("(float[2, 3] x) => (y) { y = Neg(x) }"))({"x": x})
    np.testing.assert_array_equal(result["y"], -x.astype(np.float32), strict=True)


def test_an_output_without_rows_cannot_be_joined(data):
    with pytest.raises(upflow.InvalidArgumentError, match='"y" has no row'):
        data.Predictor(model("(float[2] x) => (y) { y = ReduceSum<keepdims = 0>(x) }"))({"x": np.arange(4)})
