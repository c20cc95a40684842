"""A timeout, a cancellation and an exit each stop a kernel that would take many minutes."""

import ctypes
import os
from ctypes import CFUNCTYPE, c_int32, c_void_p

import numpy as np
import pytest
from c_abi import CONSTANTS, Model, Refused, array, call, create, open_device, struct, to_tensor
from numpy.testing import assert_array_equal
from processes import LIBC, in_process


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


# Each has a graph, and its inputs for a size. Its work grows much faster than they do.
KERNELS = {
    "direct convolution": (
        "(float[1, 2, H, W] x, float[16, 2, 500, 500] w) => (y) { y = Conv(x, w) }",
        lambda n: (ones(1, 2, 500 + n // 1000, 500 + n // 1000), ones(16, 2, 500, 500)),
    ),
    "pooling": (
        "(float[1, 1, H, W] x) => (y) { y = LpPool<kernel_shape = [900, 900], p = 3>(x) }",
        lambda n: (ones(1, 1, 900 + n // 1000, 900 + n // 1000),),
    ),
    "pooling with indices": (
        "(float[1, 1, H, W] x) => (y) { m, y = MaxPool<kernel_shape = [900, 900]>(x) }",
        lambda n: (ones(1, 1, 900 + n // 1000, 900 + n // 1000),),
    ),
    "determinant": ("(float[N, N] x) => (y) { y = Det(x) }", lambda n: (np.eye(1 + n // 400, dtype=np.float32),)),
    "attention": (
        """(float[1, 1, N, 2] q) => (y) {
            k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q)
        }""",
        lambda n: (ones(1, 1, n // 4 + 1, 2),),
    ),
}
REFERENCE_KERNELS = {
    "convolution": (
        "(float[1, 2, H, W] x, float[16, 2, 90, 90] w) => (y) { y = Conv(x, w) }",
        lambda n: (ones(1, 2, 90 + n // 2000, 90 + n // 2000), ones(16, 2, 90, 90)),
    ),
    "windows": (
        "(float[1, 1, H, W] x) => (y) { y = LpPool<kernel_shape = [200, 200], p = 3>(x) }",
        lambda n: (ones(1, 1, 200 + n // 1000, 200 + n // 1000),),
    ),
    "suppression": (
        """(float[1, N, 4] boxes, float[1, 1, N] scores) => (y) <int64[1] most = {9000000}, float[1] overlap = {1}> {
            y = NonMaxSuppression(boxes, scores, most, overlap)
        }""",
        lambda n: (ones(1, n // 4 + 1, 4), ones(1, 1, n // 4 + 1)),
    ),
    "n-grams": (
        """(int64[N] x) => (y) {
            y = TfIdfVectorizer<mode = "TF", min_gram_length = 2, max_gram_length = 2, max_skip_count = 9000000,
                                ngram_counts = [0, 0], ngram_indexes = [0], pool_int64s = [1, 1]>(x)
        }""",
        lambda n: (ones(n // 4 + 1, dtype=np.int64),),
    ),
    "regions": (
        """(float[1, 1, H, W] x, float[R, 5] regions) => (y) { y = MaxRoiPool<pooled_shape = [1, 1]>(x, regions) }""",
        lambda n: (ones(1, 1, 1 + n // 1000, 1 + n // 1000), ones(1 + n // 10, 1) * np.float32([0, 0, 0, n, n])),
    ),
}
SHORT, LONG = 1, 1_200_000


def once_asked(count):
    """A should_cancel that says yes when it has been asked more often than there are kernels."""
    left = [count]

    def should_cancel(_):
        left[0] -= 1
        return left[0] < 0

    return CFUNCTYPE(c_int32, c_void_p)(should_cancel)


def stop_twice(device, threads, kernel):
    text, inputs = (KERNELS | REFERENCE_KERNELS)[kernel]
    model = Model(open_device(device, threads=threads), text)
    expected = model(*inputs(SHORT))
    should_cancel = once_asked(30)
    means = {
        "TIMED_OUT": {"timeout_seconds": 0.2},
        "CANCELLED": {"should_cancel": ctypes.cast(should_cancel, c_void_p)},
    }
    for code, options in means.items():
        with pytest.raises(Refused) as refusal:
            model(*inputs(LONG), **options)
        assert refusal.value.code == CONSTANTS[code]
        assert_array_equal(model(*inputs(SHORT)), expected)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("threads", [1, 2])
def test_a_timeout_and_a_cancellation_stop_a_kernel_and_leave_the_model_usable(threads, kernel):
    in_process(stop_twice, "cpu", threads, kernel)


@pytest.mark.parametrize("kernel", REFERENCE_KERNELS)
def test_they_stop_a_reference_kernel_too(kernel):
    in_process(stop_twice, "reference", 1, kernel)


@pytest.mark.parametrize(("rows", "width"), [(1, 16384), (40, 2048)])
def test_a_sum_that_is_cut_into_short_calls_is_whole(rows, width):
    x = np.random.default_rng(0).integers(0, 8, (1, 1, rows, 2 * width + 5)).astype(np.float32)
    text = f"(float[1, 1, H, W] x) => (y) {{ y = AveragePool<kernel_shape = [1, {width}]>(x) }}"
    sums = np.cumsum(np.insert(x, 0, 0, axis=-1), axis=-1, dtype=np.float64)
    assert_array_equal(Model(open_device("cpu", threads=1), text)(x), (sums[..., width:] - sums[..., :-width]) / width)


def exit_during_kernels():
    tasks = []

    @CFUNCTYPE(None, ctypes.c_int, c_void_p)
    def last_handler(*_):
        os._exit(0 if call("uf_run_is_done", run) and call("uf_task_is_done", tasks[0]) else 1)

    @CFUNCTYPE(c_int32, c_void_p)
    def count_questions(_):
        asked.append(True)
        return 0

    LIBC.on_exit(last_handler, None)
    device, asked = open_device("cpu", threads=1), []
    text, inputs = KERNELS["direct convolution"]
    queue, op = create("uf_queue_create", device, 0), create("uf_op_create", device, struct("uf_op_spec", name=b"Conv"))
    for size in (SHORT, LONG):
        operands = array(c_void_p, map(to_tensor, inputs(size)))
        tasks.insert(0, create("uf_queue_run_op", queue, op, operands, 2, array(c_void_p, [None]), 1))
    call("uf_task_wait", tasks[1])
    run = Model(device, text).start(*inputs(LONG), should_cancel=ctypes.cast(count_questions, c_void_p))
    while len(asked) < 30:
        LIBC.usleep(1000)
    LIBC.exit(2)


def test_exit_stops_the_kernels_of_started_runs_and_of_queues():
    in_process(exit_during_kernels)
