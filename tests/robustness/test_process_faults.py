"""What a host does to its own process: fork, exit, dlclose, signals, closed streams and early releases."""

import ctypes
import os
import signal
import threading
from ctypes import CFUNCTYPE, c_void_p

import numpy as np
import pytest
from c_abi import (
    CONSTANTS,
    Model,
    Refused,
    array,
    call,
    create,
    library,
    model_of,
    open_device,
    struct,
    to_numpy,
    to_tensor,
)
from numpy.testing import assert_array_equal
from processes import LIBC, PATIENCE_SECONDS, in_process

DEVICES = ["cpu", "ascend-emu", "reference"]
X = np.arange(1 << 16, dtype=np.float32)  # Enough for several threads.


def tower(name):
    return " ".join(f"{name}{level + 1} = {'Abs' if level % 2 else 'Neg'}({name}{level})" for level in range(10))


# y = 2 x, by two branches that are kernel graphs of their own.
TOWERS = f"(float[N] x) => (y) {{ a0 = Abs(x) {tower('a')} b0 = Neg(x) {tower('b')} y = Add(a10, b10) }}"
LOOP = '(int64 n, float[N] x) => (y) { y = Loop(n, "", x) <body = b (i, go, v) => (go, w) { w = Abs(v) }> }'
ENDLESS = 2**62


def load(device, source=TOWERS):
    return Model(device, source, CONSTANTS["MODEL_NO_OPTIMIZE"])


def check(model):
    assert_array_equal(model(X), 2 * X)
    assert_array_equal(to_numpy(create("uf_run_output", model.start(X), 0)), 2 * X)


def check_a_new_runtime(device):
    check(load(open_device(device, threads=2)))


def in_child(body, *arguments):
    in_process(body, *arguments, start_method="fork")


class Negation:
    """An eager operator on a queue."""

    def __init__(self, device):
        self.queue = create("uf_queue_create", device, 1 << 20)
        self.op = create("uf_op_create", device, struct("uf_op_spec", name=b"Neg"))

    def __call__(self, tensor):
        result = array(c_void_p, [None])
        call("uf_queue_run_op", self.queue, self.op, array(c_void_p, [tensor]), 1, result, 1, None)
        return result[0]

    def hold(self):
        """Keeps later tasks from starting until the returned event is set."""
        has_begun, may_end = threading.Event(), threading.Event()
        self.callback = CFUNCTYPE(c_void_p, c_void_p)(lambda _: (has_begun.set(), may_end.wait(), None)[-1])
        call("uf_queue_call", self.queue, self.callback, None, None)
        has_begun.wait()
        return may_end


def fork_before_first_use(name):
    runtime = create("uf_runtime_create", None)

    def use_both_runtimes():
        check(load(create("uf_device_open", runtime, name.encode(), None, 0)))
        check_a_new_runtime(name)

    in_child(use_both_runtimes)
    use_both_runtimes()


@pytest.mark.parametrize("device", DEVICES)
def test_a_child_that_is_forked_before_first_use_can_do_everything(device):
    in_process(fork_before_first_use, device)


def fork_when_idle(name):
    device = open_device(name, threads=2, cache_dir=b"")
    model, negate = load(device), Negation(device)
    negated = negate(to_tensor(X))

    def use_everything():
        check(model)
        assert_array_equal(to_numpy(negate(negated)), X)
        call("uf_queue_wait", negate.queue)

    def serve():
        use_everything()
        in_child(use_everything)
        assert Model(device, "(float[1] x) => (y) { y = Sqrt(x) }")(X[9:10]) == 3  # It needs a compiler.
        check_a_new_runtime(name)
        model.release()
        call("uf_queue_release", negate.queue)
        call("uf_op_release", negate.op)
        call("uf_device_release", device)
        LIBC.exit(0)

    for _ in range(2):
        use_everything()
        in_child(serve)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_pre_fork_server_keeps_its_models_on_host_devices(device):
    in_process(fork_when_idle, device)


def fork_with_cann():
    model = load(open_device("ascend-emu"))
    check(model)

    def try_everything():
        with pytest.raises(Refused, match=r"fork\(\).*device"):
            model(X)
        with pytest.raises(Refused, match=r"CANN was in use before fork\(\)"):
            open_device("ascend-emu")
        model.release()
        check_a_new_runtime("cpu")

    in_child(try_everything)
    check(model)


def test_a_child_is_refused_cann_once_the_parent_has_used_it():
    in_process(fork_with_cann)


def fork_when_busy():
    device = open_device("cpu", threads=2)
    model, loop, negate = load(device), Model(device, LOOP), Negation(device)
    check(model)
    check(idle := load(open_device("cpu", threads=2)))
    run, may_end, awaited = loop.start(ENDLESS, X), negate.hold(), to_tensor(X)
    call(
        "uf_queue_launch",
        negate.queue,
        negate.op,
        array(c_void_p, [to_tensor(X)]),
        1,
        array(c_void_p, [awaited]),
        1,
        None,
    )

    def try_everything():
        for attempt in (lambda: model(X), lambda: call("uf_run_wait", run), lambda: to_numpy(awaited)):
            with pytest.raises(Refused, match=r"fork\(\)"):
                attempt()
        call("uf_queue_release", negate.queue)
        check(idle)
        in_child(check, idle)
        check_a_new_runtime("cpu")
        LIBC.exit(0)

    for _ in range(3):
        in_child(try_everything)
    may_end.set()
    call("uf_run_cancel", run)
    assert_array_equal(to_numpy(awaited), -X)
    check(model)


def test_a_fork_during_work_costs_the_child_only_the_runtime_that_had_it():
    in_process(fork_when_busy)


def fork_throughout_a_first_load(file):
    """The first load of a process also opens the backends and fills its static tables."""

    def run():
        assert_array_equal(Model(open_device("cpu", threads=1), file)(X[:8]), X[:8])

    library()
    loader, children = threading.Thread(target=run), []
    loader.start()
    while loader.is_alive() and len(children) < 24:
        if (child := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGSTOP)  # Running now would starve the loader.
            signal.alarm(PATIENCE_SECONDS // 2)
            try:
                run()
                os._exit(0)
            finally:
                os._exit(1)
        children.append(child)
        loader.join(0.002)
    loader.join()
    for child in children:
        os.waitpid(child, os.WUNTRACED)
        os.kill(child, signal.SIGCONT)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


def test_a_child_that_is_forked_at_any_moment_of_a_load_can_load(tmp_path):
    # A function of ONNX's needs its schemas.
    text = "(float[N] x) => (y) { s = Shape(x)  y = CenterCropPad(x, s) }"
    (tmp_path / "model.onnx").write_bytes(model_of(text).SerializeToString())
    in_process(fork_throughout_a_first_load, tmp_path / "model.onnx")


def release_everything_during_a_run(name):
    device = open_device(name)
    model, negate = Model(device, LOOP), Negation(device)
    may_end, given = negate.hold(), to_tensor(-X[:9])
    call(
        "uf_queue_launch",
        negate.queue,
        negate.op,
        array(c_void_p, [to_tensor(X[:9])]),
        1,
        array(c_void_p, [given]),
        1,
        None,
    )
    endless = model.start(ENDLESS, X[:9])
    held = create("uf_model_start", model.handle, array(c_void_p, [to_tensor(5), given]), 2, None)
    model.release()
    call("uf_tensor_release", given)
    call("uf_op_release", negate.op)
    call("uf_device_release", device)
    may_end.set()
    call("uf_queue_release", negate.queue)
    call("uf_run_cancel", endless)
    assert_array_equal(to_numpy(create("uf_run_output", held, 0)), X[:9])
    with pytest.raises(Refused, match="cancelled"):
        call("uf_run_wait", endless)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_and_its_runtime_are_released_during_runs(device):
    in_process(release_everything_during_a_run, device)


def cancel_a_long_chain():
    negate = Negation(open_device("reference"))
    may_end, tensor = negate.hold(), to_tensor(X[:2])
    outputs, inputs = array(c_void_p, [tensor]), array(c_void_p, [to_tensor(X[:2])])
    for _ in range(100_000):
        library().uf_queue_launch(negate.queue, negate.op, inputs, 1, outputs, 1, None)
    call("uf_queue_cancel", negate.queue)
    may_end.set()
    call("uf_queue_launch", negate.queue, negate.op, inputs, 1, outputs, 1, None)
    assert_array_equal(to_numpy(tensor), -X[:2])


def test_a_long_chain_of_cancelled_tasks_is_taken_apart():
    in_process(cancel_a_long_chain)


@pytest.fixture
def towers_file(tmp_path):
    """For a process that exits, which takes Python's parser of ONNX's text apart."""
    (tmp_path / "model.onnx").write_bytes(model_of(TOWERS).SerializeToString())
    return tmp_path / "model.onnx"


def exit_with_work_in_flight(name, file):
    endings = []

    @CFUNCTYPE(None, c_void_p, c_void_p)
    def on_done(_, error):
        endings.append(call("uf_error_message", error).decode())

    @CFUNCTYPE(None, ctypes.c_int, c_void_p)
    def last_handler(*_):
        """Stands for the destructor of a static object that is older than the library."""
        assert len(endings) == 4 and all(ending.endswith("the process is exiting") for ending in endings)
        check(used)
        used.release()
        check(load(device, file))
        check(load(open_device("cpu", threads=2), file))
        os._exit(0)

    LIBC.on_exit(last_handler, None)
    device = open_device(name, threads=2)
    check(used := load(device))
    loop, negate, tensor = Model(device, LOOP), Negation(device), to_tensor(X)
    for _ in range(4):
        loop.start(ENDLESS, X, on_done=ctypes.cast(on_done, c_void_p))
    for _ in range(100):
        tensor = negate(tensor)
    LIBC.exit(1)


@pytest.mark.parametrize("device", DEVICES)
def test_exit_stops_background_work_and_later_handlers_can_still_load_and_run(device, towers_file):
    in_process(exit_with_work_in_flight, device, towers_file)


def exit_while_threads_load_and_run(file):
    device, has_run = open_device("cpu", threads=2), threading.Barrier(3)

    def work():
        check(load(device, file))
        has_run.wait()
        while True:
            check(load(device, file))

    threading.excepthook = lambda _: None  # Their started runs are cancelled.
    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    has_run.wait()
    LIBC.exit(0)


def test_exit_while_other_threads_load_and_run(towers_file):
    in_process(exit_while_threads_load_and_run, towers_file)


def close_the_library_during_a_run():
    has_ended = threading.Event()
    on_done = CFUNCTYPE(None, c_void_p, c_void_p)(lambda *_: has_ended.set())
    loop = Model(open_device("cpu", threads=2), LOOP)
    loop.start(ENDLESS, X, timeout_seconds=0.05, on_done=ctypes.cast(on_done, c_void_p))
    loop.release()
    assert LIBC.dlclose(c_void_p(library()._handle)) == 0
    library.cache_clear()
    has_ended.wait()
    check_a_new_runtime("cpu")


def test_dlclose_during_a_run_and_dlopen_again():
    in_process(close_the_library_during_a_run)


def build_in_an_odd_host(oddity, broken_compiler):
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if oddity == "ignores SIGCHLD":
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if oddity == "is interrupted all the time":
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    if oddity == "has closed its standard streams":
        os.closerange(0, 3)
    runtime = create("uf_runtime_create", struct("uf_runtime_options", cache_dir=b""))
    option = array(ctypes.c_char_p, [b"compiler", bytes(broken_compiler)])
    with pytest.raises(Refused, match="the compiler"):
        load(create("uf_device_open", runtime, b"cpu", option, 1))
    device = create("uf_device_open", runtime, b"cpu", None, 0)
    check(load(device))
    call("uf_device_release", device)
    signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.mark.parametrize(
    "oddity", ["dies of SIGPIPE", "ignores SIGCHLD", "is interrupted all the time", "has closed its standard streams"]
)
def test_compilers_that_die_and_that_work_in_a_host_that(oddity, tmp_path):
    (tmp_path / "compiler").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "compiler").chmod(0o700)
    in_process(build_in_an_odd_host, oddity, tmp_path / "compiler")
