import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from command_line import DIGITS, ROOT

QUICKLY = ("--device", "reference", "--seconds", 0)

# An ONNX Runtime whose every output is its input plus 1, and which notes each session's threads.
STAND_IN = """
import os, types
__version__ = "0.0"
SessionOptions = types.SimpleNamespace
class InferenceSession:
    def __init__(self, path, options, providers):
        with open(__file__ + ".log", "a") as log:
            print(os.getpid(), options.intra_op_num_threads, file=log)
    def run(self, names, feed):
        return [feed["x"] + 1]
"""


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("UPFLOW_PYTHON", sys.executable)
    monkeypatch.delenv("PYTHONPATH")  # It need not have Upflow.


def test_every_kind_of_value_is_compared_with_onnx_runtime(upflow, tmp_path, monkeypatch):
    text = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>
        g (float[n, 2] x, string[n] text) => (float[n, 2] y, string[n] same, seq(float) parts,
                                              seq(map(int64, float)) maps, float[n, 2] noise) {
            y = Exp(x)  same = Identity(text)  parts = SplitToSequence(x)  noise = RandomNormalLike(x)
            maps = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 3]>(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    report = upflow.json("compare", tmp_path / "m.onnx", *QUICKLY, "--dim", "n=3", "--tolerance", 1e-6)
    verdicts = {output["name"]: (output["differs"], output["is_random"]) for output in report["outputs"]}
    assert verdicts == {**dict.fromkeys(["y", "same", "parts", "maps"], (False, False)), "noise": (True, True)}
    assert report["extents"] == "n=3"
    for engine in ("upflow", "onnxruntime"):
        assert report[engine]["runs"] == 15
        assert min(report[engine][key] for key in ("median_ms", "first_result_ms", "peak_rss_mb")) > 0
    assert not list(tmp_path.glob("upflow-*"))


def test_a_difference_is_measured_with_the_same_inputs_and_threads(upflow, write_model, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    np.save(tmp_path / "x.npy", np.float32([3, 1]))
    model = write_model("(float[2] x) => (y) { y = Abs(x) }")
    arguments = ("--input", f"x={tmp_path}/x.npy", "--threads", 3, "--tolerance", 0.1)
    text = upflow("compare", model, *QUICKLY, *arguments, status=1).stdout
    assert '"y" differs: element 0 is 3, expected 4: an error of 1, or 0.25 of the largest value' in text
    assert all(row in text for row in ("latency, median", "start to first result", "peak memory"))
    sessions = dict(line.split() for line in (tmp_path / "onnxruntime.py.log").read_text().splitlines())
    assert list(sessions.values()) == ["3"] * 3


def test_each_engine_says_why_it_refuses_a_model(upflow, write_model):
    unknown = write_model("(float[1] x) => (y) { y = org.example.Mystery(x) }")
    assert "org.example.Mystery" in upflow.refusal("compare", unknown, *QUICKLY)
    too_new = write_model("(float[1] x) => (float[1] y) { y = Neg(x) }")
    model = onnx.load(too_new)
    model.ir_version = 999
    onnx.save(model, too_new)
    assert "ONNX Runtime cannot run the model" in upflow.refusal("compare", too_new, *QUICKLY)


def test_what_is_missing_is_named(upflow, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.delenv("UPFLOW_PYTHON")
    monkeypatch.chdir(ROOT / "plugin")  # Its folder onnxruntime is no package.
    monkeypatch.setenv("PATH", str(tmp_path / "bare/bin"))
    for arguments, package in [(DIGITS / "model.onnx", "onnxruntime"), ("hf://a/b/c.onnx", "huggingface_hub")]:
        assert f"{tmp_path}/bare/bin/python3 -m pip install {package}" in upflow.refusal("compare", arguments)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs Python with the package onnxruntime" in upflow.refusal("compare", DIGITS / "model.onnx")
