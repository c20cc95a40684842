"""Finding a wrong or slow result: verify, intermediate tensors, inspect and cache."""

import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import onnx
import onnx.parser
import pytest
from command_line import DIGITS, ROOT

MODEL = DIGITS / "model.onnx"
SAMPLE = ("--inputs", DIGITS / "test_data_set_0")
CHAIN = """(float[N] x) => (float[N] y) <float two = {2}> {
    ["shift"] a = Add(x, two)  ["scale"] b = Mul(a, two)  ["clip"] y = Relu(b)
}"""


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_verify_checks_every_kernel_and_keeps_the_fusions(upflow, device):
    report = upflow.json("verify", MODEL, *SAMPLE, "--device", device)
    graphs = upflow.json("inspect", MODEL, "--device", device)["kernel_graphs"]
    checked = [entry["ops"] for entry in report["tensors"] if entry["node"] is not None]
    assert checked == [kernel["ops"] for graph in graphs for kernel in graph["kernels"] if kernel["outputs"]]
    assert report["first_drift"] is None
    assert 0 < max(entry["relative_error"] for entry in report["tensors"]) < 1e-5


def test_verify_names_the_node_that_a_backend_gets_wrong(upflow, write_model, tmp_path):
    source = (ROOT / "backends/example/example.c").read_text()
    assert source.count("a * b") == 1
    (tmp_path / "faulty.c").write_text(source.replace("a * b", "a * b + 0.5f"))
    plugin = tmp_path / "faulty.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{ROOT}/backends/include", tmp_path / "faulty.c", "-o", plugin])
    np.savez(tmp_path / "in.npz", x=np.array([3], np.float32), k=np.array([2], np.float32))
    model = write_model(CHAIN.replace("<float two = {2}>", "").replace("two", "k").replace("x)", "x, float[N] k)", 1))
    arguments = ("verify", model, "--inputs", tmp_path / "in.npz", "--backend", plugin, "--device", "example")
    first = upflow.json(*arguments, status=1)["first_drift"]
    assert (first["node"], first["tensor"], first["error"], first["relative_error"]) == ("scale", "b", 0.5, 0.05)
    assert 'node "scale" (Mul on example)' in upflow(*arguments, status=1).stdout
    assert "agree" in upflow(*arguments, "--tolerance", 0.1).stdout


def test_a_tensor_inside_a_fusion_is_fetched_by_name(upflow, write_model, tmp_path):
    np.save(tmp_path / "x.npy", np.array([-5, 1], np.float32))
    arguments = ("run", write_model(CHAIN), "--input", f"x={tmp_path}/x.npy", "--device", "cpu")
    [outputs] = upflow.json(*arguments, "--fetch", "b", "--fetch", "y", "--fetch", "b")
    assert [(output["name"], output["value"]["elements"]) for output in outputs] == [("y", [0, 6]), ("b", [-6, 6])]
    upflow(*arguments, "--output", f"a={tmp_path}/a.npy")
    assert np.load(tmp_path / "a.npy").tolist() == [-3, 3]


def test_the_result_of_a_function_has_the_name_that_its_caller_gave_it(upflow, tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g () => (float y) <float x = {3}> { doubled = local.Twice(x)  y = Neg(doubled) }
        <domain: "local", opset_import: ["" : 21]> Twice (a) => (b) { b = Add(a, a) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert upflow.json("run", tmp_path / "m.onnx", "--fetch", "doubled")[0][1]["value"]["elements"] == [6]


def test_inspect_lists_tensors_and_planned_memory(upflow, write_model):
    model = write_model("(float[N, 64] x) => (float[N, 64] y) { a = Softmax(x)  y = Softmax(a) }")
    report = upflow.json("inspect", model, "--device", "cpu", "--shape", "x=4096,64", "--tensors")
    assert {tensor["name"]: tensor["type"] for tensor in report["tensors"]}["a"] == "float32 [N, 64]"
    [arena] = report["arenas"]
    assert (arena["memory"], arena["bytes"] >> 20) == ("host", 1)
    weights = sum(np.prod(tensor.dims) * 4 for tensor in onnx.load(MODEL).graph.initializer)
    on_device = upflow.json("inspect", MODEL, "--device", "ascend-emu")["weights"][0]
    assert (on_device["memory"], on_device["bytes"]) == ("ascend-emu", pytest.approx(weights, rel=0.5))


def test_inspect_reports_the_rest_when_made_up_inputs_fail(upflow, write_model):
    model = write_model("(float[1] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    assert upflow.json("inspect", model)["arenas"] is None


def test_inspect_outlines_a_model_that_cannot_load(upflow, write_model):
    model = write_model("""(float[N, 3] x, bool c, map(string, float) m) => (int64[N] y) {
        a = org.example.Mystery(x)  b = Riddle(a)
        y = If(c) <then_branch = t () => (u) { u = org.example.Mystery(b) },
                   else_branch = e () => (v) { v = Neg(b) }> }""")
    report = upflow.json("inspect", model, status=1)
    types = [port["type"] for port in report["inputs"] + report["outputs"]]
    assert types == ["float32 [N, 3]", "bool []", "map from string to float32 []", "int64 [N]"]
    assert {each["op"]: each["count"] for each in report["unsupported_operators"]} == {"Mystery": 2, "Riddle": 1}
    done = upflow("inspect", model, status=1)
    assert "x: float32 [N, 3]" in done.stdout
    assert "2 of org.example.Mystery (opset 1)" in done.stdout
    assert report["error"] in done.stderr


def test_inspect_outlines_a_model_without_its_data(upflow, tmp_path):
    onnx.save(onnx.load(MODEL), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    report = upflow.json("inspect", tmp_path / "m.onnx", status=1)
    assert (report["inputs"][0]["name"], report["external_data"]) == ("image", ["weights"])
    (tmp_path / "m.onnx").write_text("no model")
    assert "m.onnx" in upflow.refusal("inspect", tmp_path / "m.onnx")


def test_inspect_draws_the_flow_graph(upflow, tmp_path):
    arguments = ("inspect", MODEL, "--device", "cpu", "--place", "gemm=ascend-emu")
    graphs = upflow.json(*arguments, "--picture", tmp_path / "flow.dot")["kernel_graphs"]
    dot = (tmp_path / "flow.dot").read_text()
    assert all(f"n{earlier + 1} -> n{i + 1};" in dot for i, graph in enumerate(graphs) for earlier in graph["after"])
    upflow(*arguments, "--picture", tmp_path / "flow.svg")
    titles = [text.text for text in ET.parse(tmp_path / "flow.svg").iterfind(".//{*}g/{*}text[1]")]
    assert titles == [
        "Inputs",
        *(f"Kernel graph {i} on {graph['device']}" for i, graph in enumerate(graphs)),
        "Outputs",
    ]


def test_without_graphviz_only_a_dot_file_is_drawn(upflow, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the package graphviz" in upflow.refusal("inspect", MODEL, "--picture", tmp_path / "flow.svg")
    upflow("inspect", MODEL, "--picture", tmp_path / "flow.dot")
    assert [path.name for path in tmp_path.iterdir()] == ["flow.dot"]


def test_cache_shows_and_clears_only_its_own_files(upflow, tmp_path):
    folder = ("--cache-dir", tmp_path)
    assert upflow.json("cache", *folder, "--clear")["entries"] == 0
    upflow("run", MODEL, *SAMPLE, *folder, "--device", "cpu")
    sizes = [path.stat().st_size for path in (tmp_path / "entries").iterdir()]
    report = upflow.json("cache", *folder)
    assert (report["folder"], report["entries"], report["bytes"]) == (str(tmp_path), len(sizes), sum(sizes))
    (tmp_path / "upflow-vendors/ascend").mkdir(parents=True)
    (tmp_path / "upflow-vendors/ascend/kernel.o").write_bytes(bytes(7))
    assert upflow.json("cache", *folder)["vendor_bytes"] == 7
    (tmp_path / "entries/notes.txt").write_text("mine")
    upflow("cache", *folder, "--clear")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["notes.txt"]
    assert upflow("cache", "--cache-dir", "", "--clear").stdout == "The cache is off.\n"
