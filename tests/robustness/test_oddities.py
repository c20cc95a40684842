"""Models that are untidy in the ways that real exporters and editors leave them give the right results."""

import numpy as np
import onnx
import pytest
from model_cases import X, assert_passes, parse, write_case
from onnx import numpy_helper

W = np.array([1, 2, 3], np.float32)
NODES = "{ a = Relu(x)  y = Neg(a) }"
PLAIN = f"g (float[2, 3] x) => (float[2, 3] y) {NODES}"


def expected(x):
    return -np.maximum(x, 0)


def header(ir_version: int, imports: str) -> str:
    return f"<ir_version: {ir_version}, opset_import: [{imports}]> "


@pytest.mark.parametrize("folder", ["my models (v2)", "模型 最终版", "-a'b\"c$d%s;e\\f"])
def test_any_path(tmp_path, folder):
    model = parse("g (float[2, 3] x) => (y) { y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, f"{folder}/权重 1.bin")
    weight.ClearField("raw_data")
    case = write_case(tmp_path / folder, model, ([X], [X * W]))
    (case / folder).mkdir()
    (case / folder / "权重 1.bin").write_bytes(W.tobytes())
    assert_passes(case, "--cache-dir", case / "缓存 1")


MODELS = {
    "unnamed nodes": PLAIN,
    "nodes of one name": "g (float[2, 3] x) => (y) { [n] a = Relu(x)  [n] y = Neg(a) }",
    "unsorted nodes": "g (float[2, 3] x) => (y) { y = Neg(a)  a = Relu(x) }",
    "unsorted nodes in a function": (
        'g (float[2, 3] x) => (y) { y = my.F(x) } <domain: "my"> F (x) => (y) { y = Neg(a)  a = Relu(x) }'
    ),
    "a branch that reads a later node": (
        "g (float[2, 3] x) => (y) { y = If(c) <then_branch = t () => (b) { b = Neg(a) }, else_branch = e () => (x) {}>"
        "  a = Relu(x)  most = ReduceMax<keepdims = 0>(x)  c = Cast<to = 9>(most) }"
    ),
    "stale value_info": f"g (float[2, 3] x) => (y) <int8[7] a, float[1] gone> {NODES}",
    "stale output": f"g (float[2, 3] x) => (int8[7] y) {NODES}",
    "unused nodes and weights": "g (float[2, 3] x) => (y) <float w = {1}> { a = Relu(x)  y = Neg(a)  idle = Cos(a) }",
    "unused imports": header(10, '"" : 17, "ai.onnx.ml" : 99, "com.example" : 5, "ai.onnx.training" : 1') + PLAIN,
    "the long name of ONNX's domain": header(10, '"ai.onnx" : 17') + PLAIN,
    "IR version 1, before imports": f"<ir_version: 1> {PLAIN}",
    "IR version 3": header(3, '"" : 7') + PLAIN,
    "IR version of the future": header(99, '"" : 17') + PLAIN,
    "old, unsorted and stale": header(3, '"" : 1') + "g (float[2, 3] x) => (y) <int8[7] a> { y = Neg(a)  a = Relu(x) }",
}


@pytest.mark.parametrize("flags", [[], ["--no-optimize"]], ids=["optimized", "plain"])
@pytest.mark.parametrize("name", MODELS)
def test_an_untidy_model(tmp_path, name, flags):
    assert_passes(write_case(tmp_path / "case", parse(MODELS[name]), ([X], [expected(X)])), *flags)


@pytest.mark.parametrize("dims", ["-1, -1", "?, ?", "None, None", '"?", "?"', '"", ""', '"批", "2*n + 1"', ""])
def test_each_spelling_of_dynamic_extents_lets_them_differ(tmp_path, dims):
    runs = [([x], [expected(x)]) for x in (X, X.T, X[:1])]
    assert_passes(write_case(tmp_path / "case", parse(f"g (float[{dims}] x) => (y) {NODES}"), *runs))


def test_an_unused_input(tmp_path):
    model = parse(f"g (int64[N] idle, float[2, 3] x) => (y) {NODES}")
    assert_passes(write_case(tmp_path / "case", model, ([np.arange(4), X], [expected(X)])))


def test_a_weight_that_an_old_model_lists_as_an_input(tmp_path):
    model = parse(header(3, '"" : 8') + "g (float[3] w = {1, 2, 3}, float[2, 3] x) => (y) { y = Mul(x, w) }")
    assert_passes(write_case(tmp_path / "case", model, ([X], [X * W])))


def test_fields_of_a_future_ir_version_are_skipped(tmp_path):
    model = parse(header(99, '"" : 17') + PLAIN)
    field_1000 = b"\xc2\x3e\x03new"
    for message in (model, model.graph, model.graph.node[0], model.graph.input[0]):
        message.MergeFromString(field_1000)
    assert_passes(write_case(tmp_path / "case", model, ([X], [expected(X)])))


IMAGE = np.arange(-9, 9, dtype=np.float32).reshape(1, 3, 2, 3)
BY_CHANNEL = W.reshape(3, 1, 1)
OLD_FORMS = {
    "Add<broadcast = 1, axis = 1>(x, w)": IMAGE + BY_CHANNEL,
    "Sub<broadcast = 1, axis = -3>(x, w)": IMAGE - BY_CHANNEL,
    "Mul<broadcast = 1, consumed_inputs = [0, 0]>(x, w)": IMAGE * W,
    "Less<broadcast = 1, axis = 1>(x, w)": IMAGE < BY_CHANNEL,
    "PRelu(x, w)": np.where(IMAGE < 0, IMAGE * BY_CHANNEL, IMAGE),
    'Cast<to = "INT32">(x)': IMAGE.astype(np.int32),
    "Concat(x, x)": np.concatenate([IMAGE, IMAGE], 1),
    "Dropout<is_test = 1>(x)": IMAGE,
    "Pad<paddings = [0, 0, 1, 0, 0, 0, 0, 2]>(x)": np.pad(IMAGE, [(0, 0), (0, 0), (1, 0), (0, 2)]),
    "Reshape<shape = [0, -1]>(x)": IMAGE.reshape(1, -1),
    "Selu(x)": 1.0507 * np.where(IMAGE > 0, IMAGE, 1.6732 * np.expm1(IMAGE)),
    "Upsample<height_scale = 2.0, width_scale = 3.0>(x)": IMAGE.repeat(2, 2).repeat(3, 3),
}


@pytest.mark.parametrize("node", OLD_FORMS)
def test_an_operator_in_the_form_of_opset_1(tmp_path, node):
    model = parse(header(3, '"" : 1') + f"g (float[1, 3, 2, 3] x, float[3] w) => (y) {{ y = {node} }}")
    assert_passes(write_case(tmp_path / "case", model, ([IMAGE, W], [OLD_FORMS[node]])))
