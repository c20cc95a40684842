"""A runtime in which nothing runs gives its cached memory back. These tests mostly sleep."""

import os
import time

import numpy as np
from numpy.testing import assert_array_equal
from processes import PATIENCE_SECONDS, in_process
from python_models import model

SOURCE = model("(float[n, 512] x) => (float[n, 512] y) { a = Softmax(x)  b = Transpose(a)  y = Softmax(b) }")
X = np.zeros((512, 512), np.float32)


def thread_count():
    return len(os.listdir("/proc/self/task"))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS / 3
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def open_session(device):
    import upflow

    return upflow.InferenceSession(SOURCE, device=device)


def check(session):
    for _ in range(4):  # Enough for an arena and a capture.
        assert_array_equal(session.run(None, {"x": X})[0], X + 1 / 512)
    assert session.device.memory().cached_bytes >= X.nbytes


def idle_twice():
    sessions = [open_session(device) for device in ("cpu", "ascend-emu")]
    for session in sessions:
        check(session)
    [kept] = sessions[0].run(None, {"x": X})
    threads = thread_count()
    wait_until(lambda: all(session.device.memory().cached_bytes == 0 for session in sessions))
    wait_until(lambda: thread_count() <= threads - len(sessions))
    del kept  # With no run after it.
    assert sessions[0].device.memory().cached_bytes >= X.nbytes
    wait_until(lambda: sessions[0].device.memory().cached_bytes == 0)
    for session in sessions:
        check(session)


def test_the_memory_and_then_the_timers_threads_go_and_runs_go_on():
    in_process(idle_twice)


def idle_in_child(session):
    check(session)
    wait_until(lambda: session.device.memory().cached_bytes == 0)
    check(session)


def fork_while_the_timer_runs():
    session = open_session("cpu")
    check(session)
    in_process(idle_in_child, session, start_method="fork")
    wait_until(lambda: session.device.memory().cached_bytes == 0)


def test_a_forked_child_has_a_timer_of_its_own():
    in_process(fork_while_the_timer_runs)
