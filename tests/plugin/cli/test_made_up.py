"""Inputs that the command line makes up, or takes as values."""

import re

import onnx
import onnx.parser
import pytest

DEVICE = ("--device", "reference")

# As torch's exporter spells a step of a decoder. A mask of one token would broadcast, and so pass unnoticed.
ADDED_MASK = """(float[batch, new] tokens, float[batch, total] mask, float[batch, past] key, float[batch, past] value)
    => (y, z) { keys = Concat<axis=1>(key, tokens)  z = Concat<axis=1>(value, tokens)  y = Add(keys, mask) }"""
GATHERED_MASK = """(float[batch, new] tokens, float[batch, total] mask, float[batch, past] key,
    float[batch, past] value) => (y, z) <int64 zero = {0}, int64 one = {1}> {
        keys = Concat<axis=1>(key, tokens)  z = Concat<axis=1>(value, tokens)
        shape = Shape(keys)  count = Gather(shape, one)  places = Range(zero, count, one)
        y = Gather<axis=1>(mask, places) }"""
MERGED = """(float[batch, new] tokens, float[batch, total] mask, float[batch, past] key, bool[1] use_cache) => (y) {
    y = If(use_cache) <then_branch = a () => (u) { keys = Concat<axis=1>(key, tokens)  u = Add(keys, mask) },
                       else_branch = b () => (v) { v = Add(tokens, mask) }> }"""


def extents(upflow, model, *arguments) -> dict[str, int]:
    text = upflow.json("inspect", model, *DEVICE, *arguments)["extents"]
    return {name: int(extent) for name, extent in re.findall(r"([^,= ][^,=]*)=(\d+)", text)}


@pytest.mark.parametrize("graph", [ADDED_MASK, GATHERED_MASK], ids=["added", "gathered"])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], (1, 1, 2, 1)),
        (["--dim", "new=8", "--dim", "past=100", "--dim", "batch=3"], (3, 8, 108, 100)),
        (["--dim", "total=500"], (1, 1, 500, 499)),
        (["--shape", "key=2,7"], (2, 1, 8, 7)),
    ],
)
def test_a_mask_is_as_long_as_past_and_present(upflow, write_model, graph, arguments, expected):
    assert extents(upflow, write_model(graph), *arguments) == dict(zip(["batch", "new", "total", "past"], expected))


def test_a_merged_decoder_gets_the_mask_of_the_branch_that_it_takes(upflow, write_model):
    arguments = (write_model(MERGED), "--dim", "new=4", "--dim", "past=6")
    assert extents(upflow, *arguments)["total"] == 10
    assert extents(upflow, *arguments, "--input", "use_cache=false")["total"] == 4


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_group_query_attention_gets_room_for_the_new_tokens(upflow, tmp_path, device):
    text = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[1, new, 16] x, int64[1, total] mask, float[1, 1, past, 16] k, float[1, 1, past, 16] v) => (y, k2, v2)
        <int64 one = {1}, int64[1] ones = {1}> {
            shape = Shape(mask)  length = Gather(shape, one)  all = Cast<to=6>(length)
            sum = ReduceSum<keepdims=0>(mask, ones)  last = Sub(sum, one)  lasts = Cast<to=6>(last)
            y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, k, v, lasts, all) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    report = upflow.json("inspect", tmp_path / "m.onnx", "--device", device, "--dim", "past=31")
    assert report["extents"] == "new=1, total=32, past=31"


def test_names_are_formulas_unless_the_operators_know_better(upflow, write_model):
    def renamed(graph, name):
        model = onnx.load(path := write_model(graph))
        model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = name
        onnx.save(model, path)
        return path

    unrelated = "(float[1, n] a, float[1, m] b) => (y, z) { y = Neg(a)  z = Neg(b) }"
    assert extents(upflow, renamed(unrelated, "2*(n//3) + 1"), "--dim", "n=10")["2*(n//3) + 1"] == 7
    assert extents(upflow, renamed(unrelated, "frames / 2"), "--dim", "frames=3000")["frames / 2"] == 1500
    assert extents(upflow, renamed(unrelated, "(" * 100000 + "n"))["n"] == 1
    assert extents(upflow, renamed(ADDED_MASK, "past + 1"), "--dim", "new=8")["past + 1"] == 9


@pytest.mark.parametrize(
    ("body", "length"),
    [
        # Whisper's encoder adds a table of positions to every second frame.
        ("p = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x)  y = Add(p, table)", 3000),
        ("y = Conv<strides=[160]>(x, window)", 400),
        # No shape tells of this need, so it takes a second try.
        ("y = Gather<axis=2>(x, index)", 32),
    ],
)
def test_extents_grow_to_what_the_model_needs(upflow, write_model, body, length):
    model = write_model(
        f"(float[batch, 1, n] x, float[1500] table, float[1, 1, 400] window) => (y) <int64 index = {{20}}> {{ {body} }}"
    )
    assert extents(upflow, model) == {"batch": 1, "n": length}


def test_a_length_is_that_of_the_input_before_it(upflow, write_model):
    # Reshape fails unless the value is the extent.
    model = write_model("(float[1, n] x, int64[1] x_lengths) => (y) { y = Reshape(x, x_lengths) }")
    assert extents(upflow, model, "--dim", "n=17") == {"n": 17}


@pytest.mark.parametrize("command", ["bench", "profile", "verify"])
def test_commands_take_extents_and_values(upflow, write_model, command):
    model = write_model("(float[n] x, int64 i) => (y) { y = Gather(x, i) }")
    arguments = (command, model, *DEVICE, "--input", "i=40", *([] if command == "verify" else ["--seconds", 0]))
    assert "float32 [41]" in upflow(*arguments, "--dim", "n=41").stderr
    assert "(Gather)" in upflow.refusal(*arguments, "--dim", "n=40")


def test_run_takes_values(upflow, write_model):
    model = write_model("(int64[b, n] ids, int64[b, n] mask, float s) => (y, z) { y = Mul(ids, mask)  z = Neg(s) }")
    y, z = upflow.json("run", model, *DEVICE, "--input", "ids=5,-6,7", "--input", "mask=2", "--input", "s=2.5e-1")[0]
    assert (y["value"]["shape"], y["value"]["elements"], z["value"]["elements"]) == ([1, 3], [10, -12, 14], [-0.25])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--dim", "m=2"], 'no input has an extent "m"; those that vary are "n"'),
        (["--dim", "n=-2"], "expected a whole number"),
        (["--dim", "x[1]=4"], 'needs "x[1]" to be 3'),
        (["--input", "i=0.5"], "0.5 is no int8"),
        (["--input", "i=300"], "300"),
        (["--input", "x=1,2,3,4"], "4 values do not fill float32 [1, 3]"),
    ],
)
def test_wrong_extents_and_values_are_refused(upflow, write_model, arguments, words):
    model = write_model("(float[n, 3] x, int8 i) => (y, z) { y = Neg(x)  z = Neg(i) }")
    assert words in upflow.refusal("bench", model, *DEVICE, *arguments)


def test_text_and_sequences_are_made_up(upflow, write_model):
    model = write_model("(string[n] t, seq(float[2]) s) => (y, z) { y = Identity(t)  z = SequenceLength(s) }")
    notes = upflow("verify", model, *DEVICE, "--dim", "n=2").stderr
    assert '"t" as string [2]' in notes
    assert '"s" as sequence of 1 tensors' in notes
