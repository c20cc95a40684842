"""Models named hf://..., from a hub on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import onnx.parser
import pytest

MAIN, OLD = "a" * 40, "b" * 40
RUN = ("--device", "reference", "--input", "x=2")


def model_of(factor: float, location: str | None = None) -> bytes:
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([factor]), "w"))
    if location is not None:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


# The data is served only by its commit, as it must be asked for.
FILES = {
    "/acme/tiny/resolve/main/onnx/model.onnx": (MAIN, model_of(0, "data/w.bin")),
    f"/acme/tiny/resolve/{MAIN}/onnx/model.onnx": (MAIN, model_of(0, "data/w.bin")),
    f"/acme/tiny/resolve/{MAIN}/onnx/data/w.bin": (MAIN, np.float32(3).tobytes()),
    "/acme/tiny/resolve/refs%2Fpr%2F1/onnx/model.onnx": (OLD, model_of(5)),
    f"/acme/tiny/resolve/{OLD}/onnx/model.onnx": (OLD, model_of(5)),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        commit, contents = FILES.get(self.path, (MAIN, b""))
        self.send_response(200 if contents else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(contents).hexdigest())
        self.send_header("Content-Length", str(len(contents)))
        if not contents:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return contents

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("UPFLOW_PYTHON", sys.executable)
        yield
        server.shutdown()


def test_a_model_comes_with_its_external_data(upflow, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # Python need not have Upflow.
    assert upflow.json("run", "hf://acme/tiny/onnx/model.onnx", *RUN)[0][0]["value"]["elements"] == [6]


def test_nothing_is_imported_from_the_working_folder(upflow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("__future__", "importlib", "types", "warnings", "huggingface_hub"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w').close()\n")
    upflow("inspect", "hf://owner/absent/model.onnx", status=1)
    assert not (tmp_path / "imported").exists()


def test_a_revision_is_compiled_into_the_working_folder(upflow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    upflow("compile", "hf://acme/tiny@refs/pr/1/onnx/model.onnx", "--device", "reference")
    assert upflow.json("run", "model.upflow", *RUN)[0][0]["value"]["elements"] == [10]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf://acme/tiny", "expected hf://OWNER/REPO/FILE"),
        ("hf://acme/tiny/absent.onnx", "cannot download absent.onnx of acme/tiny"),
        ("hf://acme/tiny/model.upflow", "machine code"),
    ],
)
def test_wrong_names_are_refused(upflow, name, words):
    message = upflow.refusal("run", name)
    assert words in message
    assert "Traceback" not in message


def test_a_session_takes_the_same_names():
    script = """import numpy, upflow
session = upflow.InferenceSession("hf://acme/tiny/onnx/model.onnx", device="reference")
print(session.run(None, {"x": numpy.float32([2])})[0])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[6.]\n"
