"""A local Ray with two workers. The emulator's two devices stand in for cards."""

import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import onnx
import onnxruntime
import pytest
import ray
from command_line import BUILD, DIGITS, ROOT
from numpy.testing import assert_allclose, assert_array_equal
from python_models import ADD, LOOKUP, model
from ray import serve

import upflow
from upflow.ray.data import Predictor
from upflow.ray.serve import Deployment


def digits_for_any_batch() -> bytes:
    digits = onnx.load(DIGITS / "model.onnx")
    for port in (*digits.graph.input, *digits.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    return digits.SerializeToString()


MODEL = digits_for_any_batch()
IMAGES = np.random.default_rng(0).random((64, 1, 8, 8))
# The batch is full, and so runs, long before this.
UNTIL_FULL = {"batch_wait_timeout_s": 600}


def test_the_examples_in_the_docs_run(tmp_path):
    """First, since it starts a Ray of its own."""
    (tmp_path / "model.onnx").write_bytes(MODEL)
    blocks = re.findall(r"```python run-by=\S+test_ray\.py\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "example.py").write_text("".join(blocks))
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=900)


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASCEND_HOME_PATH", str(BUILD / "lib/upflow/ascend-emu/910B4"))
        ray.init(address="local", num_cpus=3, resources={"NPU": 2}, include_dashboard=False)
    yield
    serve.shutdown()
    ray.shutdown()


@pytest.fixture
def deploy(cluster):
    yield lambda *arguments, **options: serve.run(Deployment.bind(*arguments, **options))
    serve.delete("default")


@pytest.fixture(scope="module")
def expected():
    return onnxruntime.InferenceSession(MODEL).run(None, {"image": IMAGES.astype(np.float32)})[0]


def test_two_workers_predict_a_dataset(cluster, expected):
    class Witness(Predictor):
        def __call__(self, batch):
            return super().__call__(batch) | {"worker": [os.getpid()] * len(batch["row"])}

    [output] = [port.name for port in onnx.load_from_string(MODEL).graph.output]
    rows = [{"row": row, "image": image} for row, image in enumerate(IMAGES)]
    predicted = ray.data.from_items(rows, override_num_blocks=16).map_batches(
        Witness,
        fn_constructor_args=[ray.put(MODEL)],
        batch_size=4,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    results = sorted(predicted.take_all(), key=lambda result: result["row"])
    assert results[0].keys() == {"row", "worker", output}
    assert_allclose([result[output] for result in results], expected, atol=1e-5)
    assert len({result["worker"] for result in results}) == 2


def test_columns_of_lists_take_the_models_types(cluster):
    dataset = ray.data.from_items([{"x": [n, 0, 0], "y": [0.5, 0.5, 0.5]} for n in range(4)], override_num_blocks=1)
    results = dataset.map_batches(Predictor, fn_constructor_args=[ADD], batch_size=4).take_batch(4)
    assert_array_equal(results["z"], np.array([[n + 0.5, 0.5, 0.5] for n in range(4)], np.float32), strict=True)


@pytest.mark.parametrize(
    ("environment", "devices"),
    [
        ({}, {"0": "ascend:0", "1": "ascend:0"}),  # Ray shows CANN only the actor's card.
        ({"RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES": "1"}, {"0": "ascend:0", "1": "ascend:1"}),
    ],
    ids=["narrowed", "all visible"],
)
def test_an_actor_opens_the_card_that_ray_gave_it(cluster, expected, environment, devices):
    @ray.remote(resources={"NPU": 1}, num_cpus=0, runtime_env={"env_vars": environment})
    class Actor(Predictor):
        def report(self):
            [card] = ray.get_runtime_context().get_accelerator_ids()["NPU"]
            [probabilities] = self({"image": IMAGES[:2]}).values()
            return card, self.session.device.name, probabilities

    actors = [Actor.remote(MODEL, fallback=False) for _ in range(2)]
    reports = ray.get([actor.report.remote() for actor in actors], timeout=600)
    assert {card: device for card, device, _ in reports} == devices
    assert_allclose([report[2] for report in reports], [expected[:2]] * 2, atol=1e-5)


def test_concurrent_requests_become_one_run(deploy, expected):
    handle = deploy(MODEL, max_batch_size=8, **UNTIL_FULL)
    responses = [handle.run.remote({"image": part}) for part in np.split(IMAGES, [1, 2, 5, 9, 20, 21, 40])]
    assert_allclose(np.concatenate([response.result().popitem()[1] for response in responses]), expected, atol=1e-5)
    # The machine has cards, but this replica asked for none.
    assert handle.stats.remote().result() == {"device": "cpu", "requests": 8, "runs": 1}


def test_requests_run_apart_by_default(deploy):
    handle = deploy(model("(float[n] x) => (float[n] y) { total = ReduceSum(x)  y = Div(x, total) }"))
    responses = [handle.run.remote({"x": [1, 3]}) for _ in range(8)]
    assert [response.result()["y"].tolist() for response in responses] == [[0.25, 0.75]] * 8


def test_shapes_are_batched_apart_and_a_bad_request_fails_alone(deploy):
    handle = deploy(LOOKUP, max_batch_size=4, **UNTIL_FULL)
    good, bad, long, longer = (handle.run.remote({"ids": ids}) for ids in ([[1]], [[9]], [[2, 3]], [[0, 1], [1, 0]]))
    assert good.result()["values"] == 11
    with pytest.raises(upflow.OutOfRangeError):
        bad.result()
    assert_array_equal(long.result()["values"], [[12, 13]])
    assert_array_equal(longer.result()["values"], [[10, 11], [11, 10]])
    assert handle.stats.remote().result()["runs"] == 4  # Two joined, and the failed pair again one by one.


def test_a_model_whose_outputs_have_no_batch_axis_runs_each_request_alone(deploy):
    handle = deploy(model("(float[n] x) => (float[1] y) { y = ReduceSum(x) }"), max_batch_size=2, **UNTIL_FULL)
    responses = [handle.run.remote({"x": x}) for x in ([1, 2], [3, 4])]
    assert [response.result()["y"] for response in responses] == [3, 7]


def test_http_speaks_json(deploy):
    def post(body: bytes):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return 200, json.load(opener.open("http://127.0.0.1:8000/", body, timeout=600))
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)["error"]

    deploy(ADD)
    assert post(b'{"x": [[1, 2, 3e38]], "y": [[1, 0.5, 3e38]]}') == (200, {"z": [[2, 2.5, None]]})
    assert post(b'{"x": [[1, 2, 3]]}') == (400, 'input "y" is missing; there are only x')
    assert post(b'{"x": [[1, 2, 3]], "y": [[1, 2, 3]], "w": 1}') == (400, 'the model has no input "w"')
    assert [post(body)[0] for body in (b"{", b"[]", b'{"x": [[1]], "y": [[1]]}', b'{"x": "a", "y": null}')] == [400] * 4
