import numpy as np
import onnx.parser
import onnxruntime
import pytest

import upflow

WORDS = 'string_vocabulary = ["b", "a", "c"]'


def vectorizer(types: str, vocabulary: str, more: str = "") -> bytes:
    element = types.split(", ")[1]
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        g (map({types}) m) => ({element}[1, 3] y) {{
            y = ai.onnx.ml.DictVectorizer<{vocabulary}>(m) {more} }}""").SerializeToString()


def test_a_dict_is_taken_as_onnx_runtime_takes_it(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(vectorizer("string, float", WORDS))
    theirs, feed = onnxruntime.InferenceSession(path), {"m": {"a": 1.5, "c": -2.0, "other": 9.0}}
    for _ in range(2):  # The second start is from the plan cache.
        device = upflow.Device("cpu", runtime=upflow.Runtime(cache_dir=tmp_path / "cache"))
        ours = upflow.InferenceSession(path, device=device)
        assert ours.get_inputs()[0].type == theirs.get_inputs()[0].type
        np.testing.assert_array_equal(ours.run(None, feed)[0], theirs.run(None, feed)[0], strict=True)


@pytest.mark.parametrize(("element", "value", "absent"), [("double", 0.1, 0), ("string", "x", "")])
def test_values_may_be_of_other_types(element, value, absent):
    session = upflow.InferenceSession(vectorizer(f"int64, {element}", "int64_vocabulary = [7, -1, 3]"))
    assert session.run(None, {"m": {-1: value}})[0].tolist() == [[absent, value, absent]]


def test_keys_of_another_type_are_refused():
    with pytest.raises(upflow.InvalidArgumentError, match='input "m": its keys are string, but one is 1'):
        upflow.InferenceSession(vectorizer("string, float", WORDS)).run(None, {"m": {1: 2.0}})


def reading(types: str, nodes: str, outputs: str = "y") -> bytes:
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(f"{header} g (map({types}) m) => ({outputs}) {{ {nodes} }}").SerializeToString()


SPARSE = 'y = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 4, cast_to = "{}">(m)'
VOCABULARIES = f"""y = ai.onnx.ml.DictVectorizer<{WORDS}>(m)
    z = ai.onnx.ml.DictVectorizer<string_vocabulary = ["d", "a"]>(m)"""


@pytest.mark.parametrize(
    ("model", "entries"),
    [
        (reading("string, float", VOCABULARIES, "y, z"), {"a": 1.5, "d": -2.0}),
        (reading("int64, float", SPARSE.format("TO_INT64")), {3: -2.5, 1: 7.0, 9: 1.0}),
    ],
    ids=["two vocabularies", "integers"],
)
def test_each_reader_gets_its_own_keys(model, entries):
    ours, theirs = (each.InferenceSession(model).run(None, {"m": entries}) for each in (upflow, onnxruntime))
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("to", "row"), [("TO_FLOAT", [0, 0, 0.25, 0]), ("TO_STRING", ["0.f", "0.f", "0.25", "0.f"])])
def test_a_map_of_strings_is_cast(to, row):
    [found] = upflow.InferenceSession(reading("int64, string", SPARSE.format(to))).run(None, {"m": {2: "0.25"}})
    assert found.tolist() == [row]


def test_a_map_whose_keys_are_not_known_at_load_is_refused():
    with pytest.raises(upflow.UnsupportedError, match="a SPARSE CastMap"):
        upflow.InferenceSession(reading("int64, float", "y = ai.onnx.ml.CastMap(m)"))
