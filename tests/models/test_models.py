"""Published models on real inputs, against ONNX Runtime."""

import catalog
import exact
import numpy as np
import pytest
from check_cases import check
from command_line import BUILD, execute
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from workloads import SETS, workload

DEVICES = ["cpu", "ascend-emu"]
FLOAT32_TOLERANCE, FLOAT16_TOLERANCE = 1e-4, 1e-2  # As fractions of the largest output.


def published(name):
    try:
        return catalog.case(name)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        if name not in catalog.NARROW:
            raise
        pytest.skip(f"the hub does not serve this variant: {error}")


def compare(name, results):
    if name in exact.EXACT:
        return exact.judge(name, results)
    tolerance = FLOAT16_TOLERANCE if name == "minilm_float16" else FLOAT32_TOLERANCE
    for got, expected in zip(results, exact.stored(name), strict=True):
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), strict=True)


def run_and_compare(upflow, name, scratch, *flags):
    """Runs all data sets on one loaded model, and returns the first one's outputs."""
    folder = published(name)
    data_sets = sorted(folder.glob("test_data_set_*"))
    pairs = [word for data in data_sets for word in ("--inputs", data, "--outputs", scratch / data.name)]
    upflow("run", folder / "model.onnx", *pairs, *flags)
    results = [catalog.read_tensors(scratch / data.name, "output") for data in data_sets]
    compare(name, results)
    return results[0]


@pytest.mark.parametrize("device", DEVICES)
def test_minilm_puts_paraphrases_together(upflow, tmp_path, device):
    [hidden] = run_and_compare(upflow, "minilm", tmp_path, "--device", device, "--no-fallback")
    mask = catalog.read_tensors(published("minilm") / "test_data_set_0", "input")[1]
    cat, kitten, rates = (vector / np.linalg.norm(vector) for vector in (hidden * mask[..., None]).sum(1))
    assert cat @ kitten > 0.5 > cat @ rates


@pytest.mark.parametrize("device", DEVICES)
def test_resnet50_sees_a_palace(upflow, tmp_path, device):
    palace = 698  # ImageNet's class.
    [logits] = run_and_compare(upflow, "resnet50", tmp_path, "--device", device, "--no-fallback")
    assert logits.argmax() == palace


@pytest.mark.usefixtures("cann_without_aclnn")
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_ascend_runs_them_wholly_through_the_compiled_path(upflow, tmp_path, name):
    run_and_compare(upflow, name, tmp_path, "--device", "ascend", "--option", "path=compiled", "--no-fallback")


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_neither_a_new_shape_nor_a_second_process_builds_a_kernel(upflow, tmp_path, name):
    folder = published(name)
    flags = ("--device", "cpu", "--no-fallback", "--cache-dir", tmp_path, "--seconds", 0)
    built = [
        upflow.json("bench", folder / "model.onnx", "--inputs", data, *flags)["kernels_built"]
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    assert built[0] > 0
    assert set(built[1:]) == {0}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["resnet50", "minilm_128", "bert_128", *SETS["quantized"].split()])
def test_workloads_need_no_fallback(upflow, name, device):
    assert check(str(upflow.path), workload(name), ["--device", device, "--no-fallback"], scaled=True) is None


@pytest.mark.parametrize("name", catalog.MAKERS)
def test_cpu_matches_onnx_runtime(upflow, tmp_path, name):
    run_and_compare(upflow, name, tmp_path, "--device", "cpu")


@pytest.mark.parametrize("name", catalog.MAKERS)
def test_the_reference_backend_takes_little_of_the_time(upflow, name):
    folder = published(name)
    report = upflow.json("profile", folder / "model.onnx", "--inputs", folder / "test_data_set_0", "--device", "cpu")
    slow = {group["ops"]: group["duration_us"] for group in report["groups"] if group["device"] == "reference"}
    assert sum(slow.values()) <= 0.05 * report["total_us"], slow


@pytest.mark.parametrize("device", DEVICES)
def test_distilgpt2_generates_the_same_tokens_with_its_cache_on_the_device(device):
    count, folder = 32, published("distilgpt2")
    session = catalog.open_session(folder / "model.onnx")
    values = catalog.read_tensors(folder / "test_data_set_0", "input")
    got = execute(BUILD / "bin/upflow-generate", folder / "model.onnx", device, count, *values[0].ravel()).stdout
    expected = []
    for _ in range(count):
        values = session.run(None, {port.name: value for port, value in zip(session.get_inputs(), values)})
        expected.append(int(values[0].argmax()))
        values[0] = np.array([expected[-1:]])
    assert list(map(int, got.split())) == expected
