"""Each rule of aclnn's two phases and of the compiled path, shown to fire."""

import ctypes as c
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cann_client import ND, NZ, TO_DEVICE, TYPES, Compiled, Const, bfloat16, fails, int64s, on_another_thread, pointers

X = np.arange(16, dtype=np.float32)
IMAGE = np.ones((1, 1, 4, 4), np.float32)
FINE = np.array([[1 + 2**-12]], np.float32)  # Lost by float16 and by HF32.
HUGE = np.array([[2.0**20]], np.float32)  # Lost by float16 only.
ONE = np.ones((1, 1), np.float32)


def product(cann, x, math_type):
    out = cann.output(x)
    cann.launch("Mm", x, ONE, out, math_type)
    return cann.read(out).item()


def test_the_padding_after_an_output_is_scribbled_on(cann):
    arena = np.zeros(32, np.float32)
    address = cann.upload(arena)
    cann.launch("Abs", X[:3], cann.view(address, X[:3]))
    cann.aclrtSynchronizeStream(cann.stream)
    np.testing.assert_array_equal(cann.download(address, arena), [0, 1, 2] + [np.nan] * 13 + [0] * 16)


def test_a_workspace_is_needed_scribbled_on_and_private(cann):
    out = cann.output(X)
    executor, size = cann.plan("Softmax", X, 0, out)
    with fails("161001.*workspace is NULL"):
        cann.aclnnSoftmax(None, size, executor, cann.stream)
    workspace = cann.upload(np.zeros(size, np.uint8))
    cann.aclnnSoftmax(workspace, size, cann.plan("Softmax", X, 0, out)[0], cann.stream)
    with fails("races with aclnnSoftmax"):
        cann.aclnnSoftmax(workspace, size, cann.plan("Softmax", X, 0, cann.output(X))[0], cann.new_stream())
    cann.aclrtSynchronizeStream(cann.stream)
    assert cann.download(workspace, np.empty(size, np.uint8)).all()


@pytest.mark.parametrize(
    ("shift", "options", "message"),
    [
        (32, {}, "107008.*not 64-byte aligned"),
        (0, {"strides": [-1], "offset": 3, "storage": [16]}, "161002.*negative"),
        (0, {"offset": 13, "storage": [16]}, "161002.*storage holds 16"),
        (0, {"storage": [100]}, "107000.*allocation ends"),
    ],
)
def test_a_bad_view_is_a_violation(cann, shift, options, message):
    with fails(message):
        cann.launch("Abs", cann.view(cann.upload(X) + shift, X[:4], **options), cann.output(X[:4]))
    assert cann.counters()["violations"] == 1


def test_only_a_whole_elementwise_output_may_be_its_input(cann):
    x = cann.tensor(X)
    cann.launch("Neg", x, x)
    np.testing.assert_array_equal(cann.read(x), -X)
    first, second = (cann.view(x.address, X[:8], offset=offset, storage=[16]) for offset in (0, 4))
    with fails("partly overlaps"):
        cann.launch("Neg", first, second)
    matrix = cann.tensor(X.reshape(4, 4))
    with fails("cannot work in place"):
        cann.launch("Mm", matrix, matrix.like, matrix, 0)


def test_phase_two_destroys_the_executor(cann):
    executor, _ = cann.plan("Abs", X, cann.output(X))
    cann.aclnnAbs(None, 0, executor, cann.stream)
    with fails("561103.*already destroyed"):
        cann.aclnnAbs(None, 0, executor, cann.stream)


def test_destroying_a_list_destroys_its_members(cann):
    member = cann.tensor(X).handle
    cann.aclDestroyTensorList(cann.aclCreateTensorList(pointers([member]), 1))
    with fails("161002.*already destroyed"):
        cann.aclDestroyTensor(member)


def test_descriptors_must_stay_as_they_are_until_phase_two(cann):
    x = cann.tensor(X)
    executor, _ = cann.plan("Abs", x, cann.output(X))
    cann.aclSetRawTensorAddr(x.handle, cann.upload(X))
    with fails("changed between the two phases"):
        cann.aclnnAbs(None, 0, executor, cann.stream)
    executor, _ = cann.plan("Abs", x, cann.output(X))
    cann.aclDestroyTensor(x.handle)
    with fails("tensor of phase 1 was destroyed"):
        cann.aclnnAbs(None, 0, executor, cann.stream)


def test_the_first_launch_must_follow_phase_one_on_its_thread(cann):
    first, second = (cann.plan("Abs", X, cann.output(X))[0] for _ in range(2))
    with fails("561000.*no other phase 1 between"):
        cann.aclnnAbs(None, 0, first, cann.stream)
    with fails("561000.*same thread"):
        on_another_thread(lambda: (cann.aclrtSetCurrentContext(cann.context), cann.aclnnAbs(None, 0, second, None)))


def test_a_repeatable_executor_is_rebound_by_index_and_object(cann):
    a, b, out = cann.tensor(X), cann.tensor(X), cann.output(X)
    executor, _ = cann.plan("Mul", a, b, out)
    cann.aclSetAclOpExecutorRepeatable(executor)
    cann.aclnnMul(None, 0, executor, cann.stream)
    with fails("not given this tensor object at index 0"):
        cann.aclSetInputTensorAddr(executor, 0, b.handle, b.address)
    moved = cann.output(X)
    cann.aclSetInputTensorAddr(executor, 1, b.handle, cann.upload(X + 1))
    cann.aclSetOutputTensorAddr(executor, 0, out.handle, moved.address)
    cann.aclnnMul(None, 0, executor, cann.stream)
    np.testing.assert_array_equal(cann.read(out), X * X)
    np.testing.assert_array_equal(cann.read(moved), X * (X + 1))


def test_repeating_is_refused_for_copies_and_now_and_then(cann):
    repeat = cann.function("aclSetAclOpExecutorRepeatable")
    assert repeat(cann.plan("InplaceCopy", cann.output(X), X)[0]) == 561000
    assert [repeat(cann.plan("Abs", X, X)[0]) for _ in range(8)] == [0] * 6 + [561000, 0]
    assert cann.counters()["violations"] == 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Abs", [None, X], "161001"),
        ("Neg", [X.astype("i2"), X.astype("i2")], "161002.*its type is i16"),
        ("Add", [X.astype("i4"), X.astype("u4"), 1, X.astype("i8")], "161002.*no common type"),
        ("Add", [X.astype("i4"), X.astype("i4"), 1.0, X.astype("i4")], "161002.*alpha is a float"),
        ("Div", [X.astype("i4")] * 3, "161002.*cannot hold the result f32"),
        ("Abs", [X, X[:8]], r"161002.*must be f32\[16\]"),
        ("Abs", [np.ones((1,) * 9, "f4")] * 2, "161002.*rank is 9"),
        ("Mul", [np.ones((2, 1) * 3), np.ones((1, 2) * 3), np.ones((2,) * 6)], "161002.*6 merged axes"),
        ("Mm", [ONE.astype(bfloat16), ONE, ONE, 0], "161002.*mix bf16"),
        ("Amax", [X[:0], [0], False, X[0]], "161002.*no extreme"),
        ("ReduceSum", [X, [0, -1], False, 0, X[0]], "161002.*repeat one"),
        ("Slice", [X, 0, 15, 0, -1, X[1:]], "161002.*must be positive"),
        ("Arange", [3, 0, 1, X[:0]], "161002.*does not lead"),
        ("MaxPool", [IMAGE, [2, 2], [1, 1], 0, [0], [2, 2], 0, IMAGE], "161002.*dilations 1"),
        ("AvgPool2d", [IMAGE, [2], [1], [2], False, True, 0, 0, IMAGE], "161002.*exceeds half"),
    ],
)
def test_phase_one_refuses_what_the_chip_does(cann, name, arguments, message):
    with fails(message):
        cann.plan(name, *arguments)


def test_convolution_wants_a_named_format_and_in_cann_8_symmetric_pads(cann, cann8):
    window = [1, 1], [0, 0, 0, 0], [1, 1], False, [0, 0], 1, IMAGE[..., :1, :1], 0
    cann.plan("Convolution", IMAGE, IMAGE, None, *window)
    with fails("161002.*has format 2"):
        cann.plan("Convolution", cann.tensor(IMAGE, format=ND), IMAGE, None, *window)
    with fails("161002.*each spatial axis"):
        cann8.plan("Convolution", IMAGE, IMAGE, None, *window)


@pytest.mark.parametrize("index", [-1, 16])
def test_an_index_out_of_range_fails_the_wait_not_the_launch(cann, index):
    cann.launch("GatherV2", X, 0, [index], X[:1])
    with fails(f"507035.*aclnnGatherV2: index {index} is outside 0 to 15"):
        cann.aclrtSynchronizeStream(cann.stream)


def test_cube_math_types_round_as_the_a2_does(cann):
    assert [product(cann, FINE, math_type) for math_type in range(4)] == [FINE.item(), 1, 1, 1]
    assert [product(cann, HUGE, math_type) for math_type in range(4)] == [2**20, 2**20, np.inf, 2**20]


def test_the_310p_has_no_true_float32_no_bfloat16_and_fewer_operators(cann310):
    assert [product(cann310, x, 1) for x in (FINE, HUGE)] == [1, 65504]
    for math_type in (0, 3):
        with fails("161002.*has no f32"):
            product(cann310, FINE, math_type)
    with fails("500002.*has no f32"):
        Compiled(cann310, "MatMulV2", [FINE, ONE], [ONE]).compile()
    with fails("161002.*its type is bf16"):
        cann310.plan("Abs", X.astype(bfloat16), X.astype(bfloat16))
    with fails("361001"):
        cann310.plan("Flip", X, [0], X)


def test_the_310p_finds_a_short_row_only_in_phase_2(cann310):
    operands = (X[None, :4], X[:4], 1e-5, cann310.output(X[None, :4]), cann310.output(X[None, :1]))
    assert cann310.plan("RmsNorm", *operands)[1] == 0
    with fails("561103.*tiling"):
        cann310.launch("RmsNorm", *operands)


def test_compile_options_tell_only_their_length(cann):
    assert cann.aclGetCompileoptSize(14) == len("00") + 1
    with fails("200001"):
        cann.aclGetCompileopt(14, c.create_string_buffer(8), 8)


def test_a_compiled_operator_spoils_a_capture(cann):
    relu = Compiled(cann, "Relu", [X], [X]).compile()
    cann.aclmdlRICaptureBegin(cann.stream, 2)
    with fails("107027"):
        relu.launch(cann.stream)
    with fails("507903"):
        cann.aclmdlRICaptureEnd(cann.stream, c.byref(c.c_void_p()))


def test_a_long_capture_needs_a_second_stream(cann310):
    address = cann310.malloc(64)
    cann310.aclmdlRICaptureBegin(cann310.stream, 2)
    with fails("207008"):
        while True:
            cann310.new_stream()
    with fails("207008.*long capture"):
        for _ in range(2049):
            cann310.aclrtMemsetAsync(address, 64, 0, 64, cann310.stream)
    with fails("507903"):
        cann310.aclmdlRICaptureEnd(cann310.stream, c.byref(c.c_void_p()))


def test_the_310p_saturates(cann310):
    x = np.array([1, -1, 0], np.float16)
    out = cann310.output(x)
    cann310.launch("Div", x, x * 0 + 0, out)
    np.testing.assert_array_equal(cann310.read(out), [65504, -65504, 0])


def test_a_weight_becomes_fractal_nz_in_place_and_still_multiplies(cann):
    weight = (np.arange(20 * 35).reshape(20, 35) % 13).astype(np.float16)
    count = c.c_uint64()
    cann.aclnnCalculateMatmulWeightSizeV2(cann.argument("aclIntArray*", weight.shape), 1, c.byref(count))
    assert count.value == 32 * 48
    with fails("allocation ends"):
        cann.launch("TransMatmulWeight", weight)
    packed = cann.view(cann.malloc(2 * count.value), weight)
    cann.aclrtMemcpy(packed.address, weight.nbytes, weight.tobytes(), weight.nbytes, TO_DEVICE)
    cann.launch("TransMatmulWeight", packed)
    x = np.ones((3, 20), np.float16)
    out = cann.output(x @ weight)
    cann.launch("MatmulWeightNz", x, packed, out, 0)
    np.testing.assert_array_equal(cann.read(out), x @ weight)
    stored = cann.download(packed.address, np.empty((3, 2, 16, 16), np.float16))
    m, n = np.indices(weight.shape)
    np.testing.assert_array_equal(stored[n // 16, m // 16, m % 16, n % 16], weight)
    assert stored.sum(dtype=float) == weight.sum(dtype=float)
    with fails("must be FRACTAL_NZ"):
        cann.plan("MatmulWeightNz", x, weight, out, 0)
    with fails("cannot be FRACTAL_NZ"):
        cann.plan("Abs", cann.tensor(weight, format=NZ), weight)


def test_nonzero_reports_its_shape_through_the_descriptor(cann):
    x = np.array([[0, 3, 0], [5, 0, 7]], np.int32)
    out = cann.output(np.empty((2, 6), np.int64))
    cann.launch("NonzeroV2", x, out)
    np.testing.assert_array_equal(cann.read(out).ravel()[:6], np.ravel(np.nonzero(x)))
    dims, rank = c.pointer(int64s([0, 0])), c.c_uint64()
    cann.aclGetViewShape(out.handle, c.byref(dims), c.byref(rank))
    assert (rank.value, list(dims.contents)) == (2, [2, 3])


def test_only_a_compiled_key_executes(cann):
    x = np.ones((7, 11, 7), np.float32)
    Compiled(cann, "ReduceSum", [x, Const([0])], [x[0]], keep_dims=False).compile().run()
    for changed in (
        Compiled(cann, "ReduceSum", [x, Const([-3])], [x[0]], keep_dims=False),
        Compiled(cann, "ReduceSum", [x, Const([0])], [x[0]]),
    ):
        with fails("100024"):
            changed.run()


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Softmax", [X], {}, "no operator Softmax"),
        ("Relu", [X[:8]], {}, r"must be f32\[8\]"),
        ("Relu", [X, X], {}, "one too many"),
        ("Add", [X, X.astype("f2")], {}, "must be f32"),
        ("LeakyRelu", [X], {"alpha": 0.1}, "no attribute alpha; there are: negative_slope"),
        ("SoftmaxV2", [X], {"axes": 0}, "set as Int, but is ListInt"),
        ("Transpose", [X, np.array([0])], {}, "needs aclSetTensorConst"),
        ("Conv2D", [IMAGE, IMAGE], {"strides": [1] * 4, "pads": [0] * 4}, "must all be NCHW"),
    ],
)
def test_the_compiler_refuses(cann, name, inputs, attributes, message):
    with fails(f"500002.*{message}"):
        Compiled(cann, name, inputs, [X], **attributes).compile()


def test_the_compiler_refuses_a_blocked_matrix_that_is_described_as_a_plain_one(cann):
    matrix = np.ones((16, 16), np.float16)
    product = Compiled(cann, "MatMulV2", [matrix, matrix], [matrix])
    blocked = cann.aclCreateTensorDesc(TYPES[matrix.dtype], 2, int64s(matrix.shape), NZ)
    product.input_descs = pointers([product.describe(matrix), cann.owned(blocked, "aclDestroyTensorDesc")])
    with fails("500002.*FRACTAL_NZ"):
        product.compile()


def test_hf32_is_allowed_per_kind_of_operator(cann):
    for digits, expected in ((b"10", FINE.item()), (b"01", 1), (b"00", FINE.item())):
        cann.aclSetCompileopt(14, digits)
        assert Compiled(cann, "MatMulV2", [FINE, ONE], [ONE]).compile().run()[0].item() == expected


def test_compiled_operators_need_a_stream_of_their_own_thread(cann):
    relu = Compiled(cann, "Relu", [X], [X]).compile()
    with fails("default stream"):
        relu.launch(None)
    relu.launch(cann.stream)
    with fails("another thread"):
        on_another_thread(lambda: (cann.aclrtSetCurrentContext(cann.context), relu.launch(cann.stream)))


def test_two_compiles_overlap(cann):
    both_inside = threading.Barrier(2, timeout=60)
    hook = c.CFUNCTYPE(None, c.c_char_p, c.c_void_p)(lambda *_: both_inside.wait())
    cann.control.upflow_emu_set_compile_hook(hook, None)
    operators = [Compiled(cann, name, [X], [X]) for name in ("Relu", "Tanh")]
    with ThreadPoolExecutor(2, initializer=lambda: cann.aclrtSetCurrentContext(cann.context)) as pool:
        list(pool.map(Compiled.compile, operators))
    assert not both_inside.broken
    assert cann.counters()["compiles"] == 2
