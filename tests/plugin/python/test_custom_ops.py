"""Operators that a Python program brings."""

import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import upflow
from upflow import CustomOp, TensorType, UnknownExtent

DEVICES = ["cpu", "reference", "ascend-emu"]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "my" : 1]> g {text}')


def times(factor: float) -> onnx.FunctionProto:
    return onnx.parser.parse_function(f"""<domain: "any", opset_import: ["" : 21]>
        Any (x) => (y) {{ k = Constant<value_float = {factor:.1f}>()  y = Mul(x, k) }}""")


def like_first(x, *others, **attributes):
    return x


def run(proto, op, feed=None, **settings):
    return upflow.InferenceSession(proto, custom_ops=[op], **settings).run(None, feed or {"x": X})


BETWEEN = model("(float[n, 3] x) => (float[n, 3] y) { a = Neg(x)  b = my.F(a)  y = Add(b, x) }")
TRIPLE = CustomOp("my", "F", infer=like_first, kernel=lambda x: 3 * x)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", [TRIPLE, CustomOp("my", "F", function=times(3))], ids=["kernel", "function"])
def test_it_runs_on_every_device_with_any_shape(op, device):
    session = upflow.InferenceSession(BETWEEN, custom_ops=[op], device=device)
    for x in (X, X[:1], X[:0], X, X, X):
        assert_array_equal(session.run(None, {"x": x})[0], -2 * x, strict=True)
    assert len(session.describe()["fallbacks"]) == (op is TRIPLE and device == "ascend-emu")


def test_a_function_keeps_an_operator_on_the_card():
    with pytest.raises(upflow.UnsupportedError, match=r"fallback is forbidden.*give it a function"):
        run(BETWEEN, TRIPLE, device="ascend-emu", fallback=False)
    both = CustomOp("my", "F", infer=like_first, kernel=lambda x: 3 * x, function=times(5))
    assert_array_equal(run(BETWEEN, both, device="ascend-emu", fallback=False)[0], -4 * X)
    assert_array_equal(run(BETWEEN, both, device="cpu", fallback=False)[0], -2 * X)


def test_attributes_absent_inputs_and_several_outputs_arrive():
    seen = {}

    def kernel(x, absent, w, **attributes):
        seen.update(attributes, absent=absent, is_writable=w.flags.writeable)
        return x.ravel(), np.array(["a", "é"]), None

    def infer(x, absent, w, **attributes):
        return TensorType(x.dtype, [math.prod(x.shape)]), TensorType(str, [2])

    proto = model("""(float[n, 3] x) => (float[] y, string[] s) <float w = {1}> {
        y, s = my.F<i = 1, f = 0.5, s = "x", is = [1, 2], fs = [1.5], ss = ["p", "q"], t = int32[1] {7}>(x, , w) }""")
    y, s = run(proto, CustomOp("my", "F", infer=infer, kernel=kernel))
    assert (y.tolist(), s.tolist()) == (X.ravel().tolist(), ["a", "é"])
    assert_array_equal(seen.pop("t"), np.array([7], np.int32), strict=True)
    lists = {"is": [1, 2], "fs": [1.5], "ss": ["p", "q"]}
    assert seen == {"i": 1, "f": 0.5, "s": "x", **lists, "absent": None, "is_writable": False}


@pytest.mark.parametrize("device", DEVICES)
def test_a_shape_may_depend_on_the_data(device):
    large = CustomOp("my", "F", infer=lambda x: TensorType(x.dtype, [UnknownExtent()]), kernel=lambda x: x[x > 2])
    proto = model("(float[2, 3] x) => (float[k] y) { b = my.F(x)  y = Neg(b) }")
    session = upflow.InferenceSession(proto, custom_ops=[large], device=device)
    for x in (X, X, X + 1, -X):
        assert_array_equal(session.run(None, {"x": x})[0], -x[x > 2])


@pytest.mark.parametrize("name", ["Identity", "Transpose", "Reshape", "Loop", "Add"])
@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_a_name_of_onnxs_in_another_domain_is_another_operator(name, device):
    proto = model(f"(float[n, 3] x) => (float[n, 3] y) {{ a = my.{name}(x)  b = my.{name}(a)  y = Relu(b) }}")
    assert_array_equal(
        run(proto, CustomOp("my", name, infer=like_first, kernel=lambda x: x + 1), device=device)[0], X + 2
    )


def test_it_runs_in_a_body_and_in_another_operators_function():
    proto = model("""(float[2, 3] x) => (float[2, 3] y) <int64 count = {2}> {
        y = Loop(count, , x) <body = b (int64 i, bool go, float[2, 3] p) => (bool again, float[2, 3] q) {
            again = Identity(go)  q = my.G(p) }> }""")
    twice = onnx.parser.parse_function(
        '<domain: "my", opset_import: ["my" : 1]> G (x) => (y) { a = my.F(x)  y = my.F(a) }'
    )
    session = upflow.InferenceSession(proto, custom_ops=[TRIPLE, CustomOp("my", "G", function=twice)])
    assert_array_equal(session.run(None, {"x": X})[0], 81 * X)


def test_neither_the_cache_nor_a_precompiled_file_keeps_a_kernel(tmp_path):
    proto = model("""(float[1, 512] x) => (float[1, 1024] y) <float k = {1}> {
        f = my.F(k)  p = MatMul(x, w)  y = Mul(p, f) }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((512, 1024), np.float32), "w"))
    onnx.save(proto, tmp_path / "model.onnx")
    upflow.compile(tmp_path / "model.onnx", tmp_path / "model.upflow", device="cpu", custom_ops=[TRIPLE])
    for path in (tmp_path / "model.onnx", tmp_path / "model.upflow"):
        for k in (2, 3):
            kernel = CustomOp("my", "F", infer=like_first, kernel=lambda x, k=k: np.float32(k) * x)
            for op in (kernel, CustomOp("my", "F", function=times(k))):
                assert_allclose(run(path, op, {"x": np.ones((1, 512), np.float32)}, device="cpu")[0], 512 * k)
        with pytest.raises(upflow.UnsupportedError, match=r"(?s)custom-operators\.md.*my\.F"):
            upflow.InferenceSession(path, device="cpu")


def test_a_precompiled_file_keeps_a_function_until_its_load_gives_another(tmp_path):
    source, path = tmp_path / "model.onnx", tmp_path / "model.upflow"
    onnx.save(BETWEEN, source)
    upflow.compile(source, path, device="cpu", custom_ops=[CustomOp("my", "F", function=times(5))])
    assert_array_equal(upflow.InferenceSession(path, device="cpu").run(None, {"x": X})[0], -4 * X)
    for other in (TRIPLE, CustomOp("my", "F", function=times(3))):
        assert_array_equal(run(path, other, device="cpu")[0], -2 * X)


@pytest.mark.parametrize("device", DEVICES)
def test_it_runs_without_a_model(device):
    scale = CustomOp("my", "F", infer=like_first, kernel=lambda x, by=3: by * x)
    body = onnx.parser.parse_function(
        '<domain: "my", opset_import: ["" : 21, "my" : 1]> G (x) => (y) { a = my.F(x)  y = Neg(a) }'
    )
    settings = {"domain": "my", "device": device, "custom_ops": [scale, CustomOp("my", "G", function=body)]}
    kernel, function = upflow.Op("F", by=2, **settings), upflow.Op("G", **settings)
    for x in (X, X[:1], X):
        assert_array_equal(function(kernel(x)).numpy(), -6 * x, strict=True)
    with pytest.raises(upflow.InvalidArgumentError, match="unexpected keyword argument 'times'"):
        upflow.Op("F", times=2, **settings)(X)


@pytest.mark.parametrize("device", ["example", *DEVICES])
def test_a_backends_operator_runs_without_a_model(example_backend, device):
    opened = upflow.Device(device, runtime=upflow.Runtime(backends=[example_backend]))
    assert_array_equal(upflow.Op("Gap", domain="org.example", device=opened)(X, 3 * X).numpy(), 2 * X)


def test_it_takes_the_place_of_a_models_own_function():
    proto = onnx.ModelProto()
    proto.CopyFrom(BETWEEN)
    own = proto.functions.add()
    own.CopyFrom(times(10))
    own.domain, own.name = "my", "F"
    assert_array_equal(run(proto, TRIPLE)[0], -2 * X)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_a_kernel_runs_does_not_wait_for_its_turn(device):
    seated, done = threading.Barrier(3, timeout=30), threading.Event()
    runtime = upflow.Runtime(threads=1)  # It has two seats.
    inner = []

    def hold_seat(x):
        seated.wait()
        assert done.wait(30), "the kernel's run is still waiting"
        return x

    def session(kernel, device="cpu"):
        op = CustomOp("my", "F", infer=like_first, kernel=kernel)
        return upflow.InferenceSession(BETWEEN, custom_ops=[op], device=upflow.Device(device, runtime=runtime))

    outer = session(lambda x: inner[0].run(None, {"x": x})[0] if inner else x, device)
    for _ in range(3):  # Then it is known to be small and brief.
        outer.run(None, {"x": X})
    inner.append(session(lambda x: 3 * x))
    holder = session(hold_seat)
    with ThreadPoolExecutor(2) as pool:
        held = [pool.submit(holder.run, None, {"x": X}) for _ in range(2)]
        seated.wait()
        assert_array_equal(outer.run(None, {"x": X})[0], 3 * X)
        done.set()
        for each in held:
            each.result()


def test_runs_overlap_and_the_session_keeps_the_operator_alive():
    def kernel(x):
        return 3 * x

    watcher = weakref.ref(kernel)
    session = upflow.InferenceSession(BETWEEN, custom_ops=[CustomOp("my", "F", infer=like_first, kernel=kernel)])
    del kernel
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n, s=session: s.submit(None, {"x": X + n}).result()[0], range(50)))
    assert_array_equal(results, [-2 * (X + n) for n in range(50)])
    assert watcher() is not None
    del session
    gc.collect()
    upflow.zeros(1)  # What Upflow lets go of is dropped by the next call.
    assert watcher() is None


def at_load_five_rows(x):
    return TensorType(x.dtype, [x.shape[0] if isinstance(x.shape[0], int) else 5, 3])


@pytest.mark.parametrize(
    ("infer", "kernel", "message"),
    [
        (like_first, lambda x: 1 / 0, r"(?s)\(F\).*ZeroDivisionError"),
        (like_first, lambda x: x[:1], r"gave float32\[1, 3\], but the shape rule says float32\[2, 3\]"),
        (like_first, lambda x: x.astype(np.float64), "gave float64"),
        (like_first, lambda x: None, "has 1 outputs, but the kernel gave 0"),
        (like_first, lambda x: x.fill(0), "read-only"),
        (lambda x: x.shape, lambda x: x, "gives a TensorType"),
        (lambda x: TensorType(x.dtype, [-1, 3]), lambda x: x, "UnknownExtent"),
        (lambda x: TensorType(x.dtype, [UnknownExtent(), 3]), lambda x: x[0], r"gave float32\[3\] as output 0"),
        (at_load_five_rows, lambda x: x, "contradicts what its shape rule said at load"),
    ],
)
def test_a_faulty_operator_gives_an_error(infer, kernel, message):
    with pytest.raises(upflow.InvalidArgumentError, match=message):
        run(BETWEEN, CustomOp("my", "F", infer=infer, kernel=kernel))


def test_a_faulty_definition_is_refused():
    with pytest.raises(upflow.InvalidArgumentError, match="domain of your own"):
        CustomOp("", "Relu", function=times(1))
    with pytest.raises(upflow.InvalidArgumentError, match="a shape rule with a kernel, or a function"):
        CustomOp("my", "F")
    with pytest.raises(upflow.InvalidArgumentError, match="no FunctionProto"):
        run(BETWEEN, CustomOp("my", "F", function=b"rubbish"))
    with pytest.raises(upflow.InvalidArgumentError, match="given twice"):
        upflow.InferenceSession(BETWEEN, custom_ops=[TRIPLE, TRIPLE])


def test_the_interpreter_exits_while_kernels_are_being_called(python):
    script = f"""
        import threading, time, numpy as np, upflow
        op = upflow.CustomOp("my", "F", infer=lambda x: x, kernel=lambda x: time.sleep(0.01) or x)
        session = upflow.InferenceSession({BETWEEN.SerializeToString()!r}, custom_ops=[op])
        futures = [session.submit(None, {{"x": np.ones((1, 3), "f")}}) for _ in range(200)]

        def keep_running():
            try:
                while True:
                    session.run(None, {{"x": np.ones((1, 3), "f")}})
            except upflow.CancelledError:
                pass

        threading.Thread(target=keep_running, daemon=True).start()
        futures[0].result()
        raise SystemExit(3)
    """
    python(script, status=3)
