"""A graph that breaks ONNX's rules, or a limit of docs/limits.md, is refused with its cause. The runtime goes on."""

import numpy as np
import onnx
import pytest
from model_cases import HEADER, assert_passes, assert_refused, parse, write_case
from onnx import TensorProto, helper

HUGE = 2**62
IF = "g (bool c) => (y) {{ y = If(c) <then_branch = t () => (a) {{ {} }}, else_branch = e () => (c) {{}}> }}"


def one_node(inputs: str, node: str, constants: str = "") -> str:
    return f"g ({inputs}) => (y) <{constants or 'int64 unused = {0}'}> {{ y = {node} }}"


def chain(first: str, step: str, count: int) -> str:
    """Nodes that give v0 to v<count>. In `step`, {0} is the latest value and {1} the next."""
    return first + " " + " ".join(step.format(f"v{i}", f"v{i + 1}") for i in range(count))


def function(name: str, body: str, attributes: str = "") -> str:
    return f' <domain: "my", opset_import: ["" : 23, "my" : 1]> {name} {attributes} (a) => (b) {{ {body} }}'


def calls(levels: int, each: str, last: str) -> str:
    """Functions F0 to F<levels>. In `each`, {0} is the next one."""
    functions = "".join(function(f"F{i}", each.format(f"my.F{i + 1}")) for i in range(levels))
    return "g (float x) => (y) { y = my.F0(x) }" + functions + function(f"F{levels}", last)


def nested_ifs(depth: int) -> str:
    node = "v0 = Not(c)"
    for i in range(depth):
        node = f"v{i + 1} = If(c) <then_branch = t () => (v{i}) {{ {node} }}, else_branch = e () => (c) {{}}>"
    return f"g (bool c) => (v{depth}) {{ {node} }}"


TWICE = "t = {0}(a)  b = {0}(t)"
GRAPHS = {
    "cycle": ("g (float x) => (b) { a = Add(x, b)  b = Relu(a) }", "cycle"),
    "cycle of one": ("g (float x) => (a) { a = Add(x, a) }", "cycle", '"a"'),
    "cycle through a branch": (IF.format("a = Not(y)"), "cycle"),
    "dangling input": (one_node("float x", "Add(x, lost)"), '(Add): no input, initializer or node defines "lost"'),
    "dangling output": ("g (float x) => (lost) { y = Relu(x) }", 'defines "lost"'),
    "dangling in a branch": (IF.format("a = Not(lost)"), 'defines "lost"'),
    "dangling in a function": (calls(0, "", "b = Neg(lost)"), 'defines "lost"'),
    "name defined twice": ("g (float x) => (y) { y = Relu(x)  y = Neg(x) }", '"y" is defined twice'),
    "no outputs": ("g (float x) => () { y = Relu(x) }", "no outputs"),
    "input without a type": ("g (x) => (x) {}", 'input "x": it declares no type'),
    "missing operand": (one_node("float x", "Add(x)"), "input 1 is missing"),
    "extra operand": (one_node("float x", "Relu(x, x)"), "has 2 inputs"),
    "types that differ": (one_node("float x, int64 n", "Add(x, n)"), "int64", "float32"),
    "shapes that differ": (one_node("float[2] x, float[3] z", "Add(x, z)"), "[2] and [3] do not broadcast"),
    "opset of the future": ('<ir_version: 8, opset_import: ["" : 999]> ' + IF.format("a = Not(c)"), "newest known is"),
    "unknown operators": (
        "g (bool c, float x) => (y) { a = Frob(x)  b = Frob(a)  d = my.F(b)"
        "  y = If(c) <then_branch = t () => (e) { e = my.Twiddle(d) }, else_branch = f () => (d) {}> }"
        + function("F", "b = Whirl(a)"),
        *("3 unsupported operators", 'Frob (opset 23): node "a" and 1 more', "my.Twiddle", "Whirl"),
    ),
    # Extents.
    "input that overflows": (f"g (float[{HUGE}, 8] x) => (x) {{}}", 'input "x"', "larger than any memory"),
    "negative result": (one_node("", "ConstantOfShape(s)", "int64[2] s = {2, -3}"), "cannot be negative"),
    "result that overflows": (one_node("", "ConstantOfShape(s)", f"int64[2] s = {{{HUGE}, 4}}"), "larger than any"),
    "dynamic result that overflows": (
        one_node("float[N, 1, 1] x", "Expand(x, s)", f"int64[2] s = {{{2**32}, {2**32}}}"),
        "larger than any memory",
    ),
    "padding that removes too much": (one_node("float[2] x", "Pad(x, p)", "int64[2] p = {-2, -2}"), "negative"),
    "repeats that wrap": (one_node("float[4] x", "Tile(x, r)", f"int64[1] r = {{{HUGE}}}"), "cannot be repeated"),
    "parts whose sum wraps": (
        f"g () => (p0) <int64[1] x = {{7}}, int64[65] s = {{{f'{2**58}, ' * 64} 1}}>"
        f" {{ {', '.join(f'p{i}' for i in range(65))} = Split(x, s) }}",
        "must split an extent of 1",
    ),
    # Attributes.
    "attribute of another type": (one_node("float[2] x", 'Softmax<axis = "last">(x)'), '"axis" is a string'),
    "missing attribute": (one_node("float[2] x", "Concat(x, x)"), '"axis" is missing'),
    "attribute given twice": (one_node("float[2] x", "Softmax<axis = 0, axis = 0>(x)"), "given twice"),
    "axis out of range": (one_node("float[2] x", "Softmax<axis = 5>(x)"), "axis is 5", "-1 to 0"),
    "no permutation": (one_node("float[2, 2] x", "Transpose<perm = [0, 0]>(x)"), "perm is [0, 0]"),
    "zero stride": (one_node("float[1, 1, 4] x", "MaxPool<kernel_shape = [2], strides = [0]>(x)"), "strides is [0]"),
    "zero groups": (one_node("float[1, 1, 4] x", "Conv<group = 0>(x, x)"), "group is 0"),
    "unknown mode": (one_node("float[1, 4, 1, 1] x", 'DepthToSpace<blocksize = 2, mode = "RGB">(x)'), '"RGB"', "DCR"),
    "unknown element type": (one_node("float x", "Cast<to = 99>(x)"), '"to" is 99'),
    "bad equation": (one_node("float[2] x", 'Einsum<equation = "i->j">(x)'), 'equation "i->j"'),
    "bad attribute of a function of ONNX's": (
        one_node("float[1, 1, 2, 2] x", 'Attention<is_causal = "yes">(x, x, x)'),
        "(Attention)",
        "is_causal",
    ),
    "bad attribute in an old opset": (
        '<ir_version: 3, opset_import: ["" : 6]> g (float[2] x) => (y) { y = Add<broadcast = 1, axis = 9>(x, x) }',
        "axis is 9",
    ),
    # Limits.
    "too many attributes": (
        one_node("float x", f"Relu<{', '.join(f'__a{i} = 0' for i in range(257))}>(x)"),
        "the limit is 256",
    ),
    "too many axes": (f"g (float[{'1, ' * 64} N] x) => (x) {{}}", "65 axes, but the limit is 64"),
    "ranks that double": (
        f"g (int64[1, 1] v0) => (v60) {{ {chain('', '{1} = Gather({0}, {0})', 60)} }}",
        "65 axes, but the limit is 64",
    ),
    "function that calls itself": (calls(0, "", "b = my.F0(a)"), "calls itself"),
    "functions nested too deep": (calls(32, "b = {0}(a)", "b = Neg(a)"), "more than 32 deep"),
    "calls that double": (calls(25, TWICE, "b = Neg(a)"), "more than 500000 nodes"),
    "calls that multiply a constant": (
        calls(12, TWICE, f'b = Neg(a)  c = Constant<value_string = "{"x" * 500_000}">()'),
        "repeats its functions or its data",
    ),
    "calls that multiply a name": (
        calls(15, TWICE, "b = Neg(a)").replace("{ y =", f"{{ [{'n' * 100_000}] y ="),
        "repeats its functions or its data",
    ),
    "attribute that is copied too often": (
        f'g (float x) => (y) {{ y = my.F<s = "{"x" * 500_000}">(x) }}'
        + function("F", chain("b = Neg(a)", "{1} = Constant<value_string: string = @s>()", 1000), "<s>"),
        "repeats its functions or its data",
    ),
    "pattern that multiplies": (
        one_node("string x", f'RegexFullMatch<pattern = "([{"ab" * 100}]{{1000}}){{90}}">(x)'),
        "invalid repetition size",
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_bad_graph(tmp_path, name):
    text, *words = GRAPHS[name]
    assert_refused(write_case(tmp_path / "case", parse(text)), *words)


WEIGHTS = {
    "too few bytes": ({"dims": [3], "raw_data": bytes(8)}, "8 bytes of data, but its shape needs 12"),
    "too many bytes": ({"dims": [3], "raw_data": bytes(100_000)}, "100000 bytes of data, but its shape needs 12"),
    "too few values": ({"dims": [3], "float_data": [1, 2]}, "2 values, but its shape needs 3"),
    "values of another type": ({"dims": [1], "int64_data": [1]}, "0 values, but its shape needs 1"),
    "too few strings": ({"dims": [2], "data_type": TensorProto.STRING, "string_data": [b"a"]}, "1 values"),
    "a terabyte of nothing": ({"dims": [2**38]}, "it has 0 values"),
    "negative extent": ({"dims": [-1]}, "negative extent"),
    "extents that wrap to one element": ({"dims": [2**63 - 1] * 2, "float_data": [1]}, "larger than any memory"),
    "unknown element type": ({"dims": [0], "data_type": 99}, "element type 99"),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_weight_that_contradicts_its_header(tmp_path, name):
    fields, cause = WEIGHTS[name]
    model = parse("g () => (w) {}")
    model.graph.initializer.add(name="w", **{"data_type": TensorProto.FLOAT, **fields})
    assert_refused(write_case(tmp_path / "case", model), 'initializer "w"', cause)


@pytest.mark.parametrize(("extent", "cause"), [(3, "outside the shape [3]"), (2**29 + 1, "limit is 2147483648")])
def test_a_bad_sparse_weight(tmp_path, extent, cause):
    model = parse("g () => (w) {}")
    values, indices = helper.make_tensor("w", TensorProto.FLOAT, [1], [1]), helper.make_tensor("", 7, [1], [3])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [extent]))
    assert_refused(write_case(tmp_path / "case", model), 'sparse initializer "w"', cause)


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited field of a message, since protobuf itself refuses to nest this deep."""
    return bytes([number << 3 | 2]) + onnx.TensorProto(dims=[len(payload)]).SerializeToString()[1:] + payload


@pytest.mark.parametrize("depth", [40, 5000])
def test_bodies_nested_too_deep(tmp_path, depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    assert_refused(write_case(tmp_path / "case", field(7, graph)), "nest more than 100 deep")


def test_nesting_up_to_the_limit_works(tmp_path):
    one = np.float32(1)
    assert_passes(write_case(tmp_path / "calls", parse(calls(31, "b = {0}(a)", "b = Neg(a)")), ([one], [-one])))
    assert_passes(write_case(tmp_path / "bodies", parse(nested_ifs(30)), ([np.True_], [np.False_])))


ONES = f"int64[1] n = {{{2**18}}}, float one = {{1}}"
# Each would take hours, or all memory, if loading did what the model asks.
COSTLY = {
    "constants that double": (
        ONES,
        chain("v0 = Expand(one, n)", "m{1} = Neg({0})  {1} = Concat<axis = 0>({0}, m{1})", 30),
        "v30",
    ),
    "strings that double": ('string v0 = {"ab"}', chain("", "{1} = StringConcat({0}, {0})", 50), "v50"),
    "window of padding": (
        "float[1, 1, 1, 1] x = {1}",
        f"y = MaxPool<kernel_shape = [{2**30}, {2**30}], pads = [{2**30 - 1}, {2**30 - 1}, 0, 0]>(x)",
        "y",
    ),
    "sum over 2^50 products": (
        f"float[32] x = {{{', '.join('1' * 32)}}}",
        f'y = Einsum<equation = "a,b,c,d,e,f,g,h,i,j->">({", ".join("x" * 10)})',
        "y",
    ),
    "long axis of an empty tensor": (f"float[{2**50}, 0] x = {{}}", "y = Unique<axis = 0>(x)", "y"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_costly_constants_are_left_to_the_run(upflow, tmp_path, name):
    constants, nodes, output = COSTLY[name]
    case = write_case(tmp_path, parse(f"{HEADER} g () => ({output}) <{constants}> {{ {nodes} }}"))
    upflow("compile", case / "model.onnx", "--device", "reference")
    assert (case / "model.upflow").stat().st_size < 100_000


def test_a_product_of_many_sums_is_not_multiplied_out(tmp_path):
    """Padding makes each of 40 extents a sum, and their product has 2^40 terms."""
    text = f"g (float[{', '.join('?' * 40)}] x) => (y) <int64[80] p = {{{'1, ' * 40}{', '.join('0' * 40)}}}>"
    model = parse(text + " { padded = Pad(x, p)  y = Size(padded) }")
    shape = (1, 2, 3, *[0] * 37)
    # NumPy before version 2 has no arrays of this rank.
    case = write_case(tmp_path / "case", model, ([], [np.int64(24)]))
    onnx.save_tensor(TensorProto(dims=shape, data_type=TensorProto.FLOAT), case / "test_data_set_0/input_0.pb")
    assert_passes(case)
