import zipfile

import numpy as np
import onnx
import onnx.parser
import pytest
from command_line import PLAINEST_TARGET
from numpy.lib import format as npy
from onnx import numpy_helper
from python_models import zip_map

SUBTRACT = "(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"


def floats(name, *values):
    return numpy_helper.from_array(np.array(values, np.float32), name)


def output(folder, index=0):
    return numpy_helper.to_array(onnx.load_tensor(folder / f"output_{index}.pb"))


@pytest.fixture
def identity(write_model):
    def write(array):
        kind = (
            onnx.TensorProto.STRING
            if array.dtype.kind in "SU"
            else onnx.helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
        )
        declared = onnx.TensorProto.DataType.Name(kind).lower() + (str(list(array.shape)) if array.ndim else "")
        return write_model(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")

    return write


CUBE = np.arange(-5, 19).reshape(2, 3, 4)
ARRAYS = {
    **{
        code: CUBE.astype(code)
        for code in ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8", ">f2", "<f4", ">f8"]
    },
    "fortran": np.asfortranarray(CUBE, ">f4"),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((2, 0), np.float32),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_files_round_trip(upflow, identity, tmp_path, name):
    array = ARRAYS[name]
    np.save(tmp_path / "x.npy", array)
    upflow("run", identity(array), "--input", f"x={tmp_path}/x.npy", "--output", f"y={tmp_path}/y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("code", ["<U5", ">U5"])
def test_npy_text_is_read_in_every_format_version(upflow, identity, tmp_path, version, code):
    texts = np.asfortranarray(np.array([["a", "größe"], ["", "昇腾🙂"]], code))
    with open(tmp_path / "x.npy", "wb") as file:
        npy.write_array(file, texts, version)
    upflow("run", identity(texts), "--input", f"x={tmp_path}/x.npy", "--outputs", tmp_path / "out")
    assert output(tmp_path / "out").tolist() == texts.tolist()


@pytest.mark.parametrize(("names", "expected"), [(("b", "a"), -3), (("", ""), 3), (("other", "names"), 3)])
def test_files_go_by_name_else_by_position(upflow, write_model, write_inputs, tmp_path, names, expected):
    inputs = write_inputs(floats(names[0], 5), floats(names[1], 2))
    upflow("run", write_model(SUBTRACT), "--inputs", inputs, "--outputs", tmp_path / "new/folder")
    assert output(tmp_path / "new/folder").tolist() == [expected]


def test_pairs_run_in_order_and_an_omitted_input_takes_its_default(upflow, write_model, write_inputs, tmp_path):
    model = write_model("(float[1] b, float[N] a) => (float[N] y) <float[1] b = {1}> { y = Sub(a, b) }")
    upflow(
        *("run", model, "--inputs", write_inputs(floats("b", 10), floats("a", 5)), "--outputs", tmp_path / "given"),
        *("--inputs", write_inputs(floats("", 5, 6)), "--outputs", tmp_path / "omitted"),
    )
    assert output(tmp_path / "given").tolist() == [-5]
    assert output(tmp_path / "omitted").tolist() == [4, 5]


def test_sequences_are_read_and_written(upflow, write_model, write_inputs, tmp_path):
    model = write_model("(seq(float[N]) s, float[N] x) => (seq(float[N]) y) { y = SequenceInsert(s, x) }")
    inputs = write_inputs(floats("x", 3), numpy_helper.from_list([np.array([1, 2], np.float32)], "s"))
    upflow("run", model, "--inputs", inputs, "--outputs", tmp_path / "out")
    written = numpy_helper.to_list(onnx.SequenceProto.FromString((tmp_path / "out/output_0.pb").read_bytes()))
    assert [item.tolist() for item in written] == [[1, 2], [3]]


@pytest.mark.parametrize("content", [None, np.ones(2, np.float32)], ids=["empty", "full"])
def test_optionals_are_read(upflow, write_model, write_inputs, tmp_path, content):
    model = write_model("(optional(float[2]) o) => (bool y) { y = OptionalHasElement(o) }")
    inputs = write_inputs(numpy_helper.from_optional(content, "o", onnx.OptionalProto.TENSOR))
    upflow("run", model, "--inputs", inputs, "--outputs", tmp_path / "out")
    assert output(tmp_path / "out") == (content is not None)


def test_the_summary_shows_types_exact_integers_and_ranges(upflow, write_model, write_inputs):
    model = write_model("(float[N] x, int64[1] i) => (float[N] y, int64[1] j) { y = Neg(x) j = Neg(i) }")
    inputs = write_inputs(floats("x", *range(1, 13)), numpy_helper.from_array(np.array([2**53 + 1]), "i"))
    assert upflow("run", model, "--inputs", inputs).stdout == (
        "y: float32 [12]\n  [-1, -2, -3, -4, -5, -6, -7, -8, -9, -10, ...]\n  min -12, max -1 at 0, mean -6.5\n"
        "j: int64 [1]\n  [-9007199254740993]\n"
    )


def test_a_failure_in_a_later_pair_leaves_no_outputs(upflow, write_model, write_inputs, tmp_path):
    good, bad = write_inputs(floats("a", 1), floats("b", 1)), write_inputs(floats("a", 1, 2), floats("b", 1, 2, 3))
    message = upflow.refusal(
        *("run", write_model(SUBTRACT), "--inputs", good, "--outputs", tmp_path / "out/0"),
        *("--inputs", bad, "--outputs", tmp_path / "out/1"),
    )
    assert str(bad) in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_arrays_are_matched_by_name_or_by_position(upflow, write_model, tmp_path, save):
    model, path = write_model(SUBTRACT), tmp_path / "x.npz"
    a, b = np.array([5, 7], ">f4"), np.array([1, 2], np.float32)

    def difference(*flags):
        return upflow.json("run", model, *flags)[0][0]["value"]["elements"]

    save(path, b=b, a=a)
    assert difference("--inputs", path) == difference("--input", f"a={path}", "--input", f"b={path}") == [4, 5]
    save(path, a, b)
    assert difference("--inputs", path) == [4, 5]
    assert '"arr_0" "arr_1"' in upflow.refusal("run", model, "--input", f"a={path}")
    save(path, only=a)
    assert difference("--input", f"a={path}", "--input", f"b={path}") == [0, 0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_may_hold_anything_else(upflow, write_model, tmp_path, save):
    model, path = write_model(SUBTRACT), tmp_path / "x.npz"
    a, b = np.array([5, 7], np.float32), np.array([1, 2], np.float32)
    others = {"notes": np.array({"split": "test"}), "days": np.zeros(1, "M8[D]"), "rows": np.zeros(1, "i4,f4")}
    for positional, named in [((), {"a": a, "b": b}), ((a, b), {}), ((a,), {"b": b}), ((b, b, b), {"a": a, "b": b})]:
        save(path, *positional, **others, **named)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("__MACOSX/._a.npy", "no array")
        assert upflow.json("run", model, "--inputs", path)[0][0]["value"]["elements"] == [4, 5]
    assert upflow.json("run", model, "--input", f"a={path}", "--input", f"b={path}")[0][0]["value"]["elements"] == [
        4,
        5,
    ]
    save(path, a=a, labels=b)
    assert "missing" in upflow.refusal("run", model, "--inputs", path)


def test_an_array_that_may_be_a_misspelt_input_is_pointed_out(upflow, write_model, tmp_path):
    model = write_model("(float[1] gain) => (float[1] y) <float[1] gain = {1}> { y = Neg(gain) }")
    np.savez(tmp_path / "x.npz", gian=np.ones(1, np.float32))
    assert 'name no input: "gian"' in upflow("run", model, "--inputs", tmp_path / "x.npz").stderr


def test_maps_are_shown_with_their_keys(upflow, tmp_path):
    (tmp_path / "model.onnx").write_bytes(zip_map(["dog", "cat"]))
    np.save(tmp_path / "x.npy", np.array([[0.25, 0.75]], np.float32))
    arguments = ("run", tmp_path / "model.onnx", "--input", f"x={tmp_path}/x.npy")
    assert 'item 0: ["dog": 0.25, "cat": 0.75]' in upflow(*arguments).stdout
    [[output]] = upflow.json(*arguments)
    assert (output["keys"], output["value"]["elements"]) == (["dog", "cat"], [0.25, 0.75])


@pytest.mark.parametrize(("cat", "dog", "status"), [(0.75, 0.25, 0), (0.25, 0.75, 1)])
def test_expected_maps_are_compared_by_key(upflow, tmp_path, cat, dog, status):
    (tmp_path / "model.onnx").write_bytes(zip_map(["dog", "cat"]))
    (data := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(floats("x", [0.25, 0.75]), data / "input_0.pb")
    maps = onnx.SequenceProto(name="y", elem_type=onnx.SequenceProto.MAP)
    scores = numpy_helper.from_list([np.array(cat, np.float32), np.array(dog, np.float32)])
    maps.map_values.add(string_keys=[b"cat", b"dog"], values=scores)
    (data / "output_0.pb").write_bytes(maps.SerializeToString())
    [case] = upflow.json("test", tmp_path, "--device", "reference", status=status)
    assert case["status"] == ["pass", "wrong"][status]


def test_a_damaged_npz_is_refused(upflow, write_model, tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, a=np.full(64, 1.5, np.float32), b=np.zeros(64, np.float32))
    whole = path.read_bytes()
    for contents in (b"", b"1,2", whole[:-30], whole.replace(np.float32(1.5).tobytes(), b"\0\0\0\0", 1)):
        path.write_bytes(contents)
        assert "x.npz" in upflow.refusal("run", write_model(SUBTRACT), "--inputs", path)


def test_json_keeps_integers_exact(upflow, write_model):
    model = write_model("() => (int64[1] y) <int64[1] x = {9007199254740993}> { y = Neg(x) }")
    [[output]] = upflow.json("run", model)
    assert output["value"] == {"dtype": "int64", "shape": [1], "elements": [-9007199254740993]}


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_are_shown(upflow, write_model, tmp_path, dtype):
    np.save(tmp_path / "x.npy", np.array([1.5 - 2j, 3j], dtype))
    arguments = ("run", write_model(f"({dtype}[2] x) => (y) {{ y = Identity(x) }}"), "--input", f"x={tmp_path}/x.npy")
    assert "[1.5-2i, 0+3i]" in upflow(*arguments).stdout
    assert upflow.json(*arguments)[0][0]["value"] == {"dtype": dtype, "shape": [2], "elements": [[1.5, -2], [0, 3]]}


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
@pytest.mark.parametrize(("backwards", "sums"), [(0, [1, 3, 6, 4, 9, 0, 0, 0, 0]), (1, [3, 5, 6, 5, 9, 0, 0, 0, 0])])
def test_the_first_scan_stops_at_each_items_length(upflow, tmp_path, device, backwards, sums):
    text = f"""<ir_version: 3, opset_import: ["" : 8]> g (int64[N] n, float[3, 1] s, float[3, 3, 1] x) => (t, y) {{
        t, y = Scan<num_scan_inputs = 1, directions = [{backwards}], body = b (float[1] a, float[1] e) => (c, d) {{
            c = Add(a, e)  d = Identity(c) }}>(n, s, x) }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    run = ("run", tmp_path / "m.onnx", "--device", device, "--input", "s=0", "--input", "x=1,2,3,4,5,6,7,8,9")
    t, y = (each["value"]["elements"] for each in upflow.json(*run, "--input", "n=3,2,0")[0])
    assert (t, y) == ([6, 9, 0], sums)
    assert "item 1: sequence_lens has 4" in upflow.refusal(*run, "--input", "n=3,4,0")
    assert "needs [3]" in upflow.refusal(*run, "--input", "n=3,2")


def test_text_is_written_as_npy(upflow, write_model, tmp_path):
    texts = np.array([["", "a\x85"], ["größer", "漢🙂"]])
    np.save(tmp_path / "x.npy", texts)
    model = write_model("(string[2, 2] x) => (y) { y = Identity(x) }")
    upflow("run", model, "--input", f"x={tmp_path}/x.npy", "--output", f"y={tmp_path}/y.npy", "--device", "reference")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), texts)


def test_the_first_versions_of_operators_run(upflow, tmp_path):
    text = """<ir_version: 3, opset_import: ["" : 1]> g (float[1, 1, 2] x, float n, float axis) => (t, p, q) {
        t = Tile(x, n, axis)  p = GlobalLpPool<p = 1.0>(x)  q = LpPool<kernel_shape = [2]>(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    inputs = ("--input", "x=3,-4", "--input", "n=2", "--input", "axis=1")
    t, p, q = (each["value"] for each in upflow.json("run", tmp_path / "m.onnx", *inputs, "--device", "reference")[0])
    assert (t["shape"], t["elements"], p["elements"], q["elements"]) == ([1, 2, 2], [3, -4, 3, -4], [7], [5])


def test_an_option_of_cpu_draws_no_warning_from_an_absent_card(upflow, write_model, monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    model = write_model("(float[1] x) => (y) { y = Identity(x) }")
    assert "no option" not in upflow("run", model, "--input", "x=1", "--option", "target=" + PLAINEST_TARGET).stderr
