"""Futures, cancellation, signals, fork and exit. The endless runs can end only if the feature under test works."""

import asyncio
import concurrent.futures
import itertools
import queue
import threading

import numpy as np
import pytest
from python_models import COUNT, FOREVER, LOOKUP, model

import upflow

PATIENCE = 300


@pytest.fixture(scope="module")
def count():
    return upflow.InferenceSession(COUNT)


@pytest.fixture(scope="module")
def prelude():
    return f"""
        import os, signal, threading, time, numpy as np, upflow
        FOREVER, COUNT = {FOREVER!r}, {COUNT!r}
        session = upflow.InferenceSession(COUNT)
    """


def test_futures_carry_their_own_results_and_errors():
    session = upflow.InferenceSession(LOOKUP)
    futures = [session.submit(None, {"ids": np.array([[n % 5]])}) for n in range(300)]
    assert not concurrent.futures.wait(futures, PATIENCE).not_done
    for n, future in enumerate(futures):
        assert isinstance(future.exception(), upflow.OutOfRangeError) if n % 5 == 4 else future.result() == [10 + n % 5]


def test_a_future_needs_neither_its_session_nor_its_inputs_kept():
    future = upflow.InferenceSession(COUNT).submit(None, {"count": np.array(1000), "x": np.zeros((), np.float32)})
    assert future.result(PATIENCE) == [1000]


def test_cancelling_a_future_stops_the_run(count):
    future = count.submit(None, FOREVER)
    assert future.cancel()
    # wait() counts a cancelled future as done only once its run has ended.
    assert concurrent.futures.wait([future], PATIENCE).done == {future}
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()


def test_a_future_is_awaitable_and_its_task_cancels_it(count):
    endless = count.submit(None, FOREVER)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(endless, 0.01)
        return await asyncio.gather(*(count.submit(None, {"count": n, "x": 0}) for n in range(3)))

    assert asyncio.run(main()) == [[0], [1], [2]]
    assert concurrent.futures.wait([endless], PATIENCE).done == {endless}


def test_run_async_calls_back_as_onnx_runtime_does():
    session, calls = upflow.InferenceSession(LOOKUP), queue.Queue()
    session.run_async(["values"], {"ids": [[1]]}, lambda *call: calls.put(call), "mine")
    assert calls.get(timeout=PATIENCE) == ([11], "mine", "")
    session.run_async(None, {"ids": [[9]]}, lambda *call: calls.put(call), None)
    outputs, _, message = calls.get(timeout=PATIENCE)
    assert outputs == []
    assert "Gather" in message


def test_a_callback_may_wait_for_other_futures(count):
    answers = queue.Queue()

    def later(n):
        return count.submit(None, {"count": n, "x": 0})

    async def awaited():
        return await later(3)

    def callback(*_):
        [done] = concurrent.futures.wait([later(2)], PATIENCE).done
        answers.put([later(1).result(PATIENCE), done.result(), asyncio.run(awaited()), threading.current_thread().name])

    options = upflow.RunOptions()
    count.run_async(None, FOREVER, callback, None, options)
    options.terminate = True
    assert answers.get(timeout=PATIENCE) == [[1], [2], [3], "upflow-callbacks"]


def many_kernels() -> bytes:
    """Each needs the compiler."""
    chains = itertools.product(["Exp", "Sin", "Cos", "Tanh", "Erf", "Atan", "Sinh", "Log"], repeat=3)
    nodes = " ".join(f"a{n} = {f}(x{n}) b{n} = {g}(a{n}) y{n} = {h}(b{n})" for n, (f, g, h) in enumerate(chains))
    inputs = ", ".join(f"float[k] x{n}" for n in range(512))
    return model(f"({inputs}) => ({', '.join(f'y{n}' for n in range(512))}) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("stop", "error"),
    [
        ("os.kill(os.getpid(), signal.SIGINT)", "KeyboardInterrupt"),
        ("options.set_load_cancellation_flag(True)", "upflow.CancelledError"),
    ],
)
def test_a_load_stops_among_its_kernels(python, prelude, tmp_path, stop, error):
    (tmp_path / "model.onnx").write_bytes(many_kernels())
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        runtime, options = upflow.Runtime(cache_dir={str(tmp_path / "cache")!r}), upflow.SessionOptions()
        device = upflow.Device("cpu", runtime=runtime)

        def stop_once_it_builds():
            while runtime.describe_cache()["entries"] < 3:
                time.sleep(0.005)
            {stop}

        threading.Thread(target=stop_once_it_builds, daemon=True).start()
        try:
            upflow.InferenceSession({str(tmp_path / "model.onnx")!r}, options, device=device)
        except {error}:
            print(runtime.describe_cache()["entries"] < 200)
        print(upflow.InferenceSession(COUNT, device=device).run(None, dict(count=2, x=0))[0])
    """
    assert python(prelude, script) == "True\n2.0\n"


def test_a_timeout_ends_a_run(count):
    with pytest.raises(upflow.TimedOutError, match="timeout"):
        count.run(None, FOREVER, upflow.RunOptions(timeout=0.01))
    with pytest.raises(ValueError, match="positive"):
        count.run(None, FOREVER, upflow.RunOptions(timeout=0))


@pytest.mark.parametrize("on_main_thread", [True, False])
def test_python_goes_on_during_a_run_and_can_terminate_it(count, on_main_thread):
    options = upflow.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with concurrent.futures.ThreadPoolExecutor() as pool, pytest.raises(upflow.CancelledError):
        count.run(None, FOREVER, options) if on_main_thread else pool.submit(count.run, None, FOREVER, options).result()
    options.terminate = False
    assert count.run(None, {"count": 2, "x": 0}, options) == [2]


@pytest.mark.parametrize("brief_runs", [0, 50])
def test_ctrl_c_cancels_a_run_and_other_signals_do_not(python, prelude, brief_runs):
    """Also when the runs before suggest that this one is too brief to need a thread of its own."""
    script = f"""
        # With one thread, the last run can start only once the endless one has ended.
        session = upflow.InferenceSession(COUNT, upflow.SessionOptions(intra_op_num_threads=1))
        for _ in range({brief_runs}):
            session.run(None, dict(count=1, x=0))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start())
        try:
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
            session.run(None, FOREVER)
        except KeyboardInterrupt:
            print(session.submit(None, dict(count=2, x=0)).result()[0])
    """
    assert python(prelude, script) == "2.0\n"


def test_the_interpreter_exits_with_all_kinds_of_work_in_flight(python, prelude):
    script = """
        def keep(call):
            while True:
                call()

        negate, x = upflow.Op("Neg"), upflow.zeros(1 << 18)
        for work in (
            lambda: session.run(None, FOREVER),
            lambda: session.run(None, {"count": 1, "x": 0}),
            lambda: negate(negate(x)),
            lambda: upflow.InferenceSession(COUNT),
        ):
            threading.Thread(target=keep, args=[work], daemon=True).start()
        futures = [session.submit(None, FOREVER) for _ in range(20)]
        futures[-1].add_done_callback(lambda future: print("cancelled", future.cancelled()))
        time.sleep(0.1)
        raise SystemExit(3)
    """
    assert python(prelude, script, status=3) == "cancelled True\n"


def test_a_late_exit_handler_can_still_run_a_model(python, prelude):
    late = 'import atexit; atexit.register(lambda: print(session.run(None, {"count": 2, "x": 0})[0]))'
    assert python(late, prelude) == "2.0\n"


def test_a_forked_child_loads_and_runs_while_its_parent_is_busy(python, prelude):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
        endless = session.submit(None, FOREVER)
        if os.fork() == 0:
            print(upflow.InferenceSession(COUNT).submit(None, {"count": 2, "x": 0}).result()[0])
        else:
            print(os.wait()[1])
    """
    assert python(prelude, script) == "2.0\n0\n"


def test_a_run_that_was_wrongly_taken_to_be_brief_calls_handlers_that_may_run_too(python, prelude):
    script = """
        import signal
        for _ in range(50):
            session.run(None, {"count": 1, "x": 0})
        answers = []

        def handler(number, frame):
            answers.append(float(session.run(None, {"count": 2, "x": len(answers)})[0]))
            if len(answers) == 3:
                raise LookupError
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            session.run(None, FOREVER)
        except LookupError:
            print(answers)
    """
    assert python(prelude, script) == "[2.0, 3.0, 4.0]\n"
