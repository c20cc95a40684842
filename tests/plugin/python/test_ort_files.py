"""Files that the real ONNX Runtime writes: .ort models, and its channels in blocks."""

import logging
import struct

import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import DIGITS, Upflow
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import quantization
from python_models import COUNT, model, zip_map

import upflow

RANDOM = np.random.default_rng(0)
LEVELS = onnxruntime.GraphOptimizationLevel.__members__
ALL = LEVELS["ORT_ENABLE_ALL"]


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def with_weights(source: bytes, **shapes: tuple[int, ...]) -> bytes:
    proto = onnx.load_from_string(source)
    for name, shape in shapes.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape) / max(shape[1:], default=1), name))
    return proto.SerializeToString()


# Every operator that ONNX Runtime has for blocks, with channels that fill a block and channels that do not.
VISION = with_weights(
    model("""(float[n, 3, h, w] x, float[n, h, w, 20] z) => (float[n, 5, p, q] y, float[n, r, s, 40] t)
    <float[4] twice = {1, 1, 2, 2}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)  b = Relu(a)
        c = Conv<group = 20, pads = [1, 1, 1, 1]>(b, depthwise)  d = HardSwish(c)
        e = Conv(d, square)  f = Add(e, b)  g = Conv(f, widen)
        mean = GlobalAveragePool(g)  i = Conv(mean, gate)  j = Add(g, i)
        k = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(j)  l = Resize<mode = "linear">(k, , twice)
        m = Concat<axis = 1>(l, g)  o = Conv<group = 2>(m, grouped)  u = Conv(o, head)  y = Mul(u, u)
        v = Transpose<perm = [0, 3, 1, 2]>(z)  v1 = Conv(v, side)  v2 = AveragePool<kernel_shape = [2, 2]>(v1)
        v3 = Resize<mode = "nearest", coordinate_transformation_mode = "asymmetric",
            nearest_mode = "floor">(v2, , twice)
        t = Transpose<perm = [0, 2, 3, 1]>(v3)
    }"""),
    stem=(20, 3, 3, 3),
    bias=(20,),
    depthwise=(20, 1, 3, 3),
    square=(20, 20, 1, 1),
    widen=(32, 20, 1, 1),
    gate=(32, 32, 1, 1),
    grouped=(64, 32, 3, 3),
    head=(5, 64, 1, 1),
    side=(40, 20, 1, 1),
)
DENSE = with_weights(
    model("""(float[n, 4, 64] x, float[64] shift) => (float[n, 4, 64] y) {
        a = MatMul(x, up)  b = Add(a, bias)  c = Gelu(b)  d = MatMul(c, down)  e = Add(d, x)
        y = LayerNormalization(e, scale, shift)
    }"""),
    up=(64, 32),
    bias=(32,),
    down=(32, 64),
    scale=(64,),
    shift=(64,),
)
TEXT = model("""(string[n] x, seq(float[2]) items) => (string[n] y, float[m] all) <string[1] end = {"é!"}> {
    y = StringConcat(x, end)  all = ConcatFromSequence<axis = 0>(items)
}""")
MODELS = {
    "vision": (VISION, {"x": normal(2, 3, 6, 8), "z": normal(2, 6, 8, 20)}),
    "dense": (DENSE, {"x": normal(2, 4, 64)}),
    "loop": (COUNT, {"count": np.array(3), "x": np.array(0.5, np.float32)}),
    "text": (TEXT, {"x": np.array(["a", ""], object), "items": [normal(2), normal(2)]}),
    "maps": (zip_map(["cat", "dog"], "(float[n, 2] x)"), {"x": normal(3, 2)}),
}


def converted(source, path, level=ALL, style="") -> str:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.graph_optimization_level = str(path), level
    options.log_severity_level = 3
    if style:
        options.add_session_config_entry("optimization.minimal_build_optimizations", style)
    onnxruntime.InferenceSession(source, options)
    return str(path)


def assert_same_answers(path, feed, atol=1e-5, **keywords):
    ours, theirs = upflow.InferenceSession(path, **keywords), onnxruntime.InferenceSession(path)
    for getter in ("get_inputs", "get_overridable_initializers", "get_outputs"):
        ports = [[(port.name, port.type) for port in getattr(session, getter)()] for session in (ours, theirs)]
        assert ports[0] == ports[1]
    assert [port.shape for port in ours.get_inputs()] == [port.shape for port in theirs.get_inputs()]
    for got, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
        if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
            assert_allclose(got, expected, rtol=1e-4, atol=atol, strict=True)
        else:
            assert_array_equal(got, expected)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("level", "style"), [*((level, "") for level in LEVELS), ("ORT_ENABLE_ALL", "save")])
def test_an_ort_file_gives_onnx_runtimes_answers(tmp_path, name, level, style):
    source, feed = MODELS[name]
    assert_same_answers(converted(source, tmp_path / "model.ort", LEVELS[level], style), feed)


@pytest.mark.parametrize("style", ["", "save"])
def test_a_quantised_ort_file_gives_onnx_runtimes_answers(tmp_path, style):
    feed = {"image": RANDOM.random((1, 1, 8, 8), np.float32)}

    class Reader(quantization.CalibrationDataReader):
        left = iter([feed])

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(DIGITS / "model.onnx", tmp_path / "int8.onnx", Reader(), reduce_range=True)
    # One step of the output's bytes.
    assert_same_answers(converted(tmp_path / "int8.onnx", tmp_path / "int8.ort", ALL, style), feed, atol=1.01 / 127)


def test_an_ort_file_keeps_its_metadata_old_inputs_and_sparse_weights(tmp_path):
    proto = onnx.load_from_string(
        model("(float[4] x, float[1] k) => (float[4] y) <float[1] k = {2}> { a = Mul(x, k)  y = Add(a, w) }", opset=8)
    )
    values, indices = (onnx.numpy_helper.from_array(*pair) for pair in [(np.float32([5]), "w"), (np.int64([2]), "")])
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    proto.ir_version, proto.producer_name, proto.model_version, proto.graph.doc_string = 3, "me", 7, "adds"
    onnx.helper.set_model_props(proto, {"labels": "a,b"})
    path = converted(proto.SerializeToString(), tmp_path / "model.ort")
    assert_same_answers(path, {"x": normal(4)})
    assert upflow.InferenceSession(path).get_modelmeta() == upflow.ModelMetadata(
        producer_name="me", version=7, graph_description="adds", custom_metadata_map={"labels": "a,b"}
    )


@pytest.fixture(scope="module")
def dense_ort(tmp_path_factory):
    path = tmp_path_factory.mktemp("ort") / "dense.ort"
    converted(DENSE, path)
    return path


def test_an_ort_file_loads_from_bytes_and_can_be_precompiled(dense_ort, tmp_path):
    feed = MODELS["dense"][1]
    upflow.compile(dense_ort, tmp_path / "dense.upflow", device="cpu")
    for source in (dense_ort.read_bytes(), tmp_path / "dense.upflow"):
        got = upflow.InferenceSession(source, device="cpu").run(None, feed)
        assert_allclose(got, onnxruntime.InferenceSession(DENSE).run(None, feed), atol=1e-4)


def test_the_command_line_takes_an_ort_file(tmp_path):
    path = converted(DIGITS / "model.onnx", tmp_path / "model.ort")
    sample = DIGITS / "test_data_set_0"
    [port] = onnxruntime.InferenceSession(path).get_outputs()
    Upflow()("run", path, "--inputs", sample, "--output", f"{port.name}={tmp_path / 'out.npy'}")
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(sample / "output_0.pb"))
    assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)


def test_an_onnx_file_may_have_the_mark_of_an_ort_file():
    proto = onnx.load_from_string(COUNT)
    proto.producer_name = "ORTModule"
    assert proto.SerializeToString()[4:8] == b"ORTM"
    assert upflow.InferenceSession(proto).run(None, {"count": 2, "x": 0}) == [2]


def test_a_damaged_ort_file_loads_or_is_refused(tmp_path):
    converted(COUNT, tmp_path / "loop.ort")
    whole = (tmp_path / "loop.ort").read_bytes()
    for size in range(8, len(whole) - 8, 37):
        with pytest.raises(upflow.InvalidModelError, match="cut short"):
            upflow.InferenceSession(whole[:size])
    refusals = 0
    for at in range(0, len(whole) - 4, 4):
        damaged = whole[:at] + struct.pack("<i", RANDOM.choice([-1, -64, 0, 8, 2**31 - 1])) + whole[at + 4 :]
        try:
            upflow.InferenceSession(damaged, device="reference")
        except (upflow.InvalidModelError, upflow.UnsupportedError, upflow.InvalidArgumentError):
            refusals += 1
    assert refusals > 50


def flat_tables(*levels: tuple[int, int]) -> bytes:
    """Each table has one field: the next table, or if a count is given, a vector with that many offsets of it."""
    data = bytearray(struct.pack("<I4s", 8, b"ORTM"))
    for field, count in levels:
        vtable = struct.pack("<14H", 28, 12, *(8 * (at == field) + 4 * (at == 2 and field == 7) for at in range(12)))
        data += struct.pack("<iiI", -12, 5, 4 + len(vtable)) + vtable  # The number 5 is the type of a graph attribute.
        if count:
            data += struct.pack(f"<{count + 1}I", count, *range(4 * count, 0, -4))
    return bytes(data + struct.pack("<iHH", -4, 4, 4))


@pytest.mark.parametrize(
    ("width", "depth", "message"), [(1, 50, "nest more than 100 deep"), (100, 8, "repeats its functions or its data")]
)
def test_a_small_ort_file_cannot_stand_for_a_huge_graph(width, depth, message):
    graph = [(2, width), (10, width), (7, 0)]  # Its nodes, their attributes, their graphs.
    data = bytearray(flat_tables((1, 0), (7, 0), *graph * depth))
    struct.pack_into("<H", data, 8 + 40 + 12 + 4 + 2 * 2, 0)  # The model has no such number.
    with pytest.raises(upflow.UnsupportedError, match=message):
        upflow.InferenceSession(bytes(data))


def test_a_later_version_of_the_format_is_refused(dense_ort):
    whole = dense_ort.read_bytes()
    assert whole.count(b"\1\0\0\0006\0") == 1
    with pytest.raises(upflow.UnsupportedError, match="version 7"):
        upflow.InferenceSession(whole.replace(b"\1\0\0\0006\0", b"\1\0\0\0007\0"))


def blocked_convolution(filters: np.ndarray, block: int, channels: int) -> onnx.ModelProto:
    count, depth = filters.shape[:2]
    text = f"""(float[1, {depth}, 4, 4] x) => (y) {{
        a = com.microsoft.nchwc.ReorderInput(x)  b = com.microsoft.nchwc.Conv(a, w)
        y = com.microsoft.nchwc.ReorderOutput<channels = {channels}>(b) }}"""
    proto = onnx.load_from_string(model(text))
    proto.opset_import.add(domain="com.microsoft.nchwc", version=1)
    blocks = filters.reshape(count // block, block, depth // block, block).transpose(0, 2, 3, 1)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(blocks.reshape(count, depth, 1, 1), "w"))
    return proto


@pytest.mark.parametrize(("block", "count", "channels"), [(8, 24, 20), (16, 32, 20)])
def test_the_shapes_tell_the_blocks_of_another_processor(caplog, block, count, channels):
    filters, x = normal(count, 32), normal(1, 32, 4, 4)
    [y] = upflow.InferenceSession(blocked_convolution(filters, block, channels)).run(None, {"x": x})
    assert_allclose(y, np.einsum("oi,nihw->nohw", filters[:channels], x), atol=1e-4)
    assert not caplog.records


def test_blocks_that_the_shapes_leave_open_are_this_processors(tmp_path, caplog):
    source = with_weights(model("(float[1, 32, 4, 4] x) => (y) { y = Conv(x, w) }"), w=(32, 32, 3, 3))
    path = converted(source, tmp_path / "model.onnx")
    has_blocks = any(node.domain == "com.microsoft.nchwc" for node in onnx.load(path).graph.node)
    with caplog.at_level(logging.WARNING):
        assert_same_answers(path, {"x": normal(1, 32, 4, 4)})
    assert ("does not say which" in caplog.text) == has_blocks


def test_blocks_are_refused_where_their_order_would_show():
    proto = blocked_convolution(normal(16, 16), 16, 16)
    proto.graph.node.append(onnx.helper.make_node("Softmax", ["b"], ["unused"]))
    with pytest.raises(upflow.UnsupportedError, match=r"Softmax.*NCHWc blocks"):
        upflow.InferenceSession(proto)
    del proto.graph.node[-1]
    proto.graph.output.add(name="b")
    with pytest.raises(upflow.UnsupportedError, match='"b" is in NCHWc blocks'):
        upflow.InferenceSession(proto)
