"""Small models for the tests of the Python package, as bytes."""

import json

import onnx.parser


def model(text: str, header: str = "", opset: int = 21) -> bytes:
    """From a graph in ONNX's text syntax."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}] {header}> g {text}')
    return parsed.SerializeToString()


ADD = model("(float[rows, 3] x, float[rows, 3] y) => (float[rows, 3] z) { z = Add(x, y) }")
CHAIN = model(
    """(float[n] x) => (float[n] out, float[n] negative) {
        negative = Neg(x)
        hidden = Exp(x)
        out = Sqrt(hidden)
    }"""
)
LOOKUP = model(
    """(int64[batch, length] ids) => (float[batch, length] values) <float[4] table = {10, 11, 12, 13}> {
        values = Gather(table, ids)
    }"""
)
# Adds 1 to x `count` times. With FOREVER, only a cancellation ends it.
COUNT = model(
    """(int64 count, float x) => (float y) {
        y = Loop(count, , x) <body = b (int64 i, bool go, float before) => (bool again, float after) {
            one = Constant<value_float = 1.0>()
            again = Identity(go)
            after = Add(before, one)
        }>
    }"""
)
FOREVER = {"count": 2**62, "x": 0.0}


def zip_map(labels: list[int] | list[str], inputs: str = "(float[] x)", scoring: str = "s = Abs(x)") -> bytes:
    """A classifier's end: `scoring` computes the scores `s`, and `y` has a map for each of their rows."""
    key, attribute = ("string", "strings") if isinstance(labels[0], str) else ("int64", "int64s")
    zipping = f"y = ai.onnx.ml.ZipMap<classlabels_{attribute} = {json.dumps(labels, ensure_ascii=False)}>(s)"
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>'
    text = f"{header} g {inputs} => (seq(map({key}, float)) y) {{ {scoring}  {zipping} }}"
    return onnx.parser.parse_model(text).SerializeToString()
