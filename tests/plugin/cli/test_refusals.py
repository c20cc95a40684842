"""Each failure exits with 1 and names its cause; wrong usage exits with 2."""

import io

import numpy as np
import pytest
from command_line import DIGITS

MODEL = DIGITS / "model.onnx"
SAMPLE = ("--inputs", DIGITS / "test_data_set_0")


def npy_bytes(array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


IMAGE = npy_bytes(np.zeros((1, 1, 8, 8), np.float32))


def assert_mentions(message, *words):
    assert [word for word in words if word not in message] == [], message


def test_a_missing_model(upflow, tmp_path):
    assert_mentions(upflow.refusal("run", tmp_path / "absent.onnx"), "absent.onnx", "No such file")


BAD_INPUTS = {
    "type": (npy_bytes(np.full((1, 1, 8, 8), "a")), ["image", "string", "float32"]),
    "rank": (npy_bytes(np.zeros((8, 8), np.float32)), ["image", "[8, 8]", "[1, 1, 8, 8]"]),
    "extent": (npy_bytes(np.zeros((1, 1, 8, 9), np.float32)), ["image", "9", "8"]),
    "cut data": (IMAGE[:-1], ["x.npy", "cut short"]),
    "cut header": (IMAGE[:20], ["x.npy", "header"]),
    "not npy": (b"1,2,3\n", ["x.npy", "not a .npy file"]),
    "objects": (npy_bytes(np.array([None])), ["x.npy", "'|O'"]),
    "records": (npy_bytes(np.zeros(1, [("a", "f4")])), ["x.npy", "plain element type"]),
    "overflow": (IMAGE.replace(b"(1, 1, 8, 8), }" + b" " * 18, b"(4611686018427387904, 1, 8, 8), }"), ["too large"]),
}


@pytest.mark.parametrize("name", BAD_INPUTS)
def test_a_wrong_input(upflow, tmp_path, name):
    contents, words = BAD_INPUTS[name]
    (tmp_path / "x.npy").write_bytes(contents)
    assert_mentions(upflow.refusal("run", MODEL, "--input", f"image={tmp_path}/x.npy"), *words)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], ["missing", '"image"', "float32 [1, 1, 8, 8]"]),
        (["--input", f"picture={SAMPLE[1]}/input_0.pb"], ['"picture"', '"image"']),
        (["--input", "image=absent.npy"], ["absent.npy", "No such file"]),
        (["--input", "image=photo.png"], ["photo.png", ".npy"]),
        (["--inputs", "absent"], ["absent", "No such file"]),
        ([*SAMPLE, "--output", "logits=y.npy"], ['"logits"', "inspect --tensors"]),
        ([*SAMPLE, "--outputs", MODEL], ["cannot create the folder"]),
        ([*SAMPLE, "--device", "abacus"], ["abacus", "cpu"]),
        ([*SAMPLE, "--option", "colour=red"], ["colour"]),
        ([*SAMPLE, "--backend", "./absent.so"], ["absent.so"]),
        ([*SAMPLE, "--memory-limit", "1KiB"], ["limit"]),
    ],
    ids=lambda value: " ".join(str(word)[-20:] for word in value[-2:]),
)
def test_a_wrong_request(upflow, flags, words):
    assert_mentions(upflow.refusal("run", MODEL, *flags), *words)


def test_ascend_without_cann(upflow):
    if any(device["available"] for device in upflow.json("devices") if device["name"] == "ascend"):
        pytest.skip("this machine has an NPU")
    assert_mentions(upflow.refusal("run", MODEL, *SAMPLE, "--device", "ascend"), "CANN", "ascend-emu")


def test_an_endless_loop_meets_its_timeout(upflow, write_model):
    model = write_model("""() => (float y) <bool on = {1}, float zero = {0}> {
        y = Loop("", on, zero) <body = turn (int64 i, bool go, float x) => (bool again, float z) {
            again = Identity(go)  z = Cos(x)
        }>
    }""")
    assert_mentions(upflow.refusal("run", model, "--timeout", 0.05), "time")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["walk"],
        ["run"],
        ["run", "m.onnx", "--fast"],
        ["run", "m.onnx", "--input", "x.npy"],
        ["run", "m.onnx", "--threads", "-1"],
        ["run", "m.onnx", "--memory-limit", "plenty"],
        ["run", "m.onnx", "--memory-limit", "-1"],
        ["run", "m.onnx", "--inputs", "a", "--inputs", "b", "--outputs", "c"],
        ["bench", "m.onnx", "--seconds", "-1"],
        ["bench", "m.onnx", "--inputs", "a", "--inputs", "b"],
        ["bench", "m.onnx", "--serial-stages", "--pipelined-stages"],
    ],
    ids=" ".join,
)
def test_wrong_usage(upflow, arguments):
    assert "--help" in upflow(*arguments, status=2).stderr
