"""Names come from model files, and stay text wherever they go."""

import json
import subprocess
import xml.etree.ElementTree as ET

import onnx
import pytest

NAMES = [
    'a"b\\',
    '"]; n9 [label="x',
    "</text><script>&amp;]]>",
    "../../escaped",
    "{} %s %n $(true)",
    "\x1b[2J\r\x07\x9b",
    "line\nbreak",
    '"\n} define void @entry() {',
    "昇腾 🙂",
    "@@",  # Stands for bytes that are not UTF-8.
]


@pytest.fixture(params=NAMES, ids=ascii)
def named(request, write_model):
    """The name, as reports spell it, and a model whose input, dimension, nodes and tensors all have it."""
    name = request.param
    path = write_model("(float[N] x) => (float[N] y) { a = Softmax(x)  y = Relu(a) }")
    model = onnx.load(path)
    first, second = model.graph.node
    first.name = second.name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    model.graph.input[0].name = first.input[0] = name
    first.output[0] = second.input[0] = f"{name}1"
    model.graph.output[0].name = second.output[0] = f"{name}2"
    path.write_bytes(model.SerializeToString().replace(b"@@", b"\xff\xfe"))
    return name.replace("@@", "\ufffd\ufffd"), path


def test_in_json_and_traces(upflow, named, tmp_path):
    name, model = named
    assert upflow.json("inspect", model)["inputs"][0]["name"] == name
    upflow("profile", model, "--seconds", 0, "--trace", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {event["args"]["node"] for event in events if event["ph"] == "X"} == {name}


def test_in_pictures(upflow, named, tmp_path):
    _, model = named
    upflow("inspect", model, "--picture", tmp_path / "flow.svg")
    tree = ET.parse(tmp_path / "flow.svg")
    assert {element.tag.split("}")[1] for element in tree.iter()} == {"svg", "g", "title", "polygon", "path", "text"}
    title, port = (text.text.split() for text in list(tree.iterfind(".//{*}text"))[:2])
    listing = upflow("inspect", model).stdout.split()
    assert title == ["Inputs"] and " ".join(port) in " ".join(listing)


def test_on_a_terminal(upflow, named):
    _, model = named
    for command in ("inspect", "verify", "run"):
        done = subprocess.run([upflow.path, command, model], capture_output=True)
        assert (done.stdout + done.stderr).decode().replace("\n", "").isprintable()


def test_in_no_file_name_and_in_no_generated_code(upflow, named, write_model, write_inputs, tmp_path):
    plain = write_model("(float[N] x) => (float[N] y) { a = Softmax(x)  y = Relu(a) }")
    inputs = ("--inputs", write_inputs(onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [2], [1, 1])))
    upflow("run", plain, *inputs, "--device", "cpu")
    assert upflow.json("bench", named[1], *inputs, "--device", "cpu", "--seconds", 0)["kernels_built"] == 0
    before = set(tmp_path.rglob("*"))
    upflow("run", named[1], *inputs, "--outputs", tmp_path / "a/b/c")
    assert [path for path in set(tmp_path.rglob("*")) - before if path.is_file()] == [tmp_path / "a/b/c/output_0.pb"]
