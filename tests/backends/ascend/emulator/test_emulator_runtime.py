"""Each rule of the runtime, shown to fire."""

import ctypes as c
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from cann_client import ON_DEVICE, TO_DEVICE, TO_HOST, fails, on_another_thread

ONES = np.ones(16, np.float32)
BYTES = np.zeros(64, np.uint8)
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def in_new_process(code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", f"from cann_client import *\n{code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def fill(cann, address, value, stream):
    cann.aclrtMemsetAsync(address, 64, value, 64, stream)


def join(cann, waiter, awaited):
    event = cann.new_event()
    cann.aclrtRecordEvent(event, awaited)
    cann.aclrtStreamWaitEvent(waiter, event)


def end_capture(cann):
    model = c.c_void_p()
    cann.aclmdlRICaptureEnd(cann.stream, c.byref(model))
    return cann.owned(model.value, "aclmdlRIDestroy")


def test_reading_a_device_pointer_crashes_the_host():
    result = in_new_process(
        "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "address = Cann('910B4').open().malloc(64); print('allocated', flush=True); c.string_at(address, 1)"
    )
    assert (result.stdout, result.returncode) == ("allocated\n", -signal.SIGSEGV)


def test_initialisation_is_counted_and_cann_8_cannot_start_again():
    result = in_new_process(
        "for root, finalize in [('910B4', 'aclFinalizeReference'), ('910B4-cann8.1', 'aclFinalize')]:\n"
        "    f = Cann(root).function\n"
        "    end = (lambda: f(finalize)(None)) if root == '910B4' else f(finalize)\n"
        "    print(f('aclrtSetDevice')(0), f('aclInit')(None), f('aclInit')(None), end(), end(), f('aclInit')(None))"
    )
    assert result.stdout.splitlines() == ["100001 0 100002 0 0 0", "100001 0 100002 0 100037 100037"], result.stderr


def test_compiled_operators_lower_float32_by_default():
    result = in_new_process(
        "x = np.array([1 + 2**-12], 'f4')\n"
        "print(Compiled(Cann('910B4').open(), 'Relu', [x], [x]).compile().run()[0][0])"
    )
    assert result.stdout == "1.0\n", result.stderr


def test_roots_have_their_own_chip_and_state(cann, cann310):
    assert (cann.aclrtGetSocName(), cann310.aclrtGetSocName()) == (b"Ascend910B4", b"Ascend310P3")
    with fails("107000.*does not start a live allocation"):
        cann310.aclrtFree(cann.malloc(64))


def test_a_new_thread_has_no_context(cann):
    with fails("107002"):
        on_another_thread(lambda: cann.malloc(64))
    assert cann.control.upflow_emu_violations().startswith(b"aclrtMalloc: this thread has no current context")


def test_error_text_is_per_thread_and_read_once(cann):
    assert cann.function("aclrtSetDevice")(9) == 107001
    assert on_another_thread(cann.aclGetRecentErrMsg) is None
    assert b"device 9 does not exist" in cann.aclGetRecentErrMsg()
    assert cann.aclGetRecentErrMsg() is None


def test_a_stream_and_memory_belong_to_their_context_and_device(cann):
    address = cann.malloc(64)
    cann.create("aclrtCreateContext", 1, destroy="aclrtDestroyContext")
    for call in (cann.aclrtSynchronizeStream, cann.aclrtDestroyStream):
        with fails("107003"):
            call(cann.stream)
    with fails("107000.*not live memory of device 1"):
        fill(cann, address, 0, None)


def test_the_default_context_lives_until_the_last_reset(cann):
    cann.aclrtSetDevice(1)
    cann.aclrtSetDevice(1)
    cann.aclrtResetDevice(1)
    cann.aclrtSynchronizeStream(None)
    cann.aclrtResetDevice(1)
    with fails("107002"):
        cann.aclrtSynchronizeStream(None)


def test_streams_and_events_run_out(cann310):
    with fails("207008.*1024"):
        for _ in range(1024):
            cann310.new_stream()
    with fails("207007.*1023"):
        for _ in range(1024):
            cann310.new_event()


def test_new_memory_holds_garbage_and_is_aligned_to_no_more_than_promised(cann):
    address = cann.malloc(64)
    assert np.isnan(cann.download(address, ONES)).all()
    assert address % 128 == 64


def test_memory_runs_out_and_is_counted(cann):
    before = cann.counters()["live_device_bytes"]
    cann.control.upflow_emu_set_device_memory(c.c_uint64(before + 1000))
    cann.aclrtFree(cann.malloc(900))
    with fails("207018"):
        cann.malloc(1000)
    counters = cann.counters()
    assert (counters["peak_device_bytes"], counters["live_device_bytes"]) == (before + 960, before)


def test_a_pinned_buffer_is_read_only_when_a_wait_needs_the_copy(cann):
    host, device = cann.pinned(64), cann.malloc(64)
    c.memset(host, 1, 64)
    cann.aclrtMemcpyAsync(device, 64, host, 64, TO_DEVICE, cann.stream)
    c.memset(host, 2, 64)
    assert cann.counters()["bytes_to_device"] == 0
    cann.aclrtSynchronizeStream(cann.stream)
    assert (cann.download(device, BYTES) == 2).all()
    assert [cann.counters()[name] for name in ("bytes_to_device", "bytes_to_host", "syncs")] == [64, 64, 1]


def test_polling_makes_progress(cann):
    fill(cann, cann.malloc(64), 0, cann.stream)
    status, seen = c.c_int(), []
    for _ in range(2):
        cann.aclrtStreamQuery(cann.stream, c.byref(status))
        seen.append(status.value)
    assert seen == [1, 0]


def test_independent_streams_interleave_by_the_seed(cann):
    other, host, device, outcomes = cann.new_stream(), cann.pinned(64), cann.malloc(64), set()
    for seed in range(16):
        cann.control.upflow_emu_set_seed(c.c_uint64(seed))
        c.memset(host, 0, 64)
        fill(cann, host, 1, other)
        fill(cann, device, 1, cann.stream)
        cann.aclrtSynchronizeStream(cann.stream)
        outcomes.add(c.string_at(host, 1))
        cann.aclrtSynchronizeStream(other)
    assert outcomes == {b"\0", b"\1"}


def test_a_missing_wait_is_a_race_and_an_event_cures_it(cann):
    other, source, target = cann.new_stream(), cann.malloc(64), cann.malloc(64)
    fill(cann, source, 7, other)
    with fails("107000.*races with aclrtMemsetAsync"):
        cann.aclrtMemcpyAsync(target, 64, source, 64, ON_DEVICE, cann.stream)
    join(cann, cann.stream, other)
    cann.aclrtMemcpyAsync(target, 64, source, 64, ON_DEVICE, cann.stream)
    cann.aclrtSynchronizeStream(cann.stream)
    assert (cann.download(target, BYTES) == 7).all()


def test_queued_work_protects_its_memory_and_its_stream(cann):
    device, host = cann.malloc(64), cann.pinned(64)
    cann.aclrtMemcpyAsync(host, 64, device, 64, TO_HOST, cann.stream)
    for free, address in ((cann.aclrtFree, device), (cann.aclrtFreeHost, host)):
        with fails("107000.*is queued and uses this memory"):
            free(address)
    with fails("107000.*waits for no stream"):
        cann.aclrtMemset(device, 64, 0, 64)
    with fails("107000.*still queued"):
        cann.aclrtDestroyStream(cann.stream)


def test_asynchronous_copies_are_checked(cann):
    device, host = cann.malloc(256), cann.pinned(256)
    for arguments, message in [
        ((device, 64, BYTES.ctypes.data, 64, TO_DEVICE), "107000.*not live pinned host memory"),
        ((device + 32, 64, host, 64, TO_DEVICE), "107008"),
        ((device, 64, host + 8, 64, TO_DEVICE), "107008"),
        ((device, 32, host, 64, TO_DEVICE), "100000.*exceeds the capacity"),
        ((host + 192, 128, device, 128, TO_HOST), "107000.*allocation ends after 64"),
        ((device, 128, device + 64, 128, ON_DEVICE), "100000.*overlap"),
        ((host, 64, host + 64, 64, 0), "207000"),
    ]:
        with fails(message):
            cann.aclrtMemcpyAsync(*arguments, cann.stream)


def test_only_cann_9_takes_a_copy_of_nothing(cann, cann8):
    cann.aclrtMemcpy(None, 0, None, 0, TO_DEVICE)
    with fails("100000"):
        cann8.aclrtMemcpy(None, 0, None, 0, TO_DEVICE)


def test_each_kind_of_event_keeps_its_rules(cann):
    with fails("without flag 1"):
        cann.aclrtStreamWaitEvent(cann.stream, cann.new_event(flag=8))
    with fails("207000"):
        cann.aclrtResetEvent(cann.new_event(), cann.stream)
    event = cann.new_event("aclrtCreateEventWithFlag")
    with fails("could wait for ever"):
        cann.aclrtStreamWaitEvent(cann.stream, event)
    cann.aclrtRecordEvent(event, cann.stream)
    with fails("must be reset"):
        cann.aclrtRecordEvent(event, cann.stream)
    cann.aclrtResetEvent(event, cann.stream)
    cann.aclrtRecordEvent(event, cann.stream)


@pytest.mark.parametrize("stops", [False, True])
def test_later_tasks_run_after_a_fault_unless_the_stream_stops(cann, stops):
    out = cann.output(ONES)
    cann.aclrtSetStreamFailureMode(cann.stream, int(stops))
    cann.control.upflow_emu_fault_launch(c.c_uint64(1))
    cann.launch("Neg", ONES, cann.output(ONES))
    cann.launch("Abs", ONES, out)
    with fails("507015.*aclnnNeg"):
        cann.aclrtSynchronizeStream(cann.stream)
    assert np.isnan(cann.download(out.address, ONES)).all() == stops


def test_the_nth_call_fails_once_and_a_failed_release_still_releases(cann):
    address = cann.malloc(64)
    live = cann.counters()["live_device_bytes"]
    cann.control.upflow_emu_fail_call(c.c_uint64(2))
    cann.aclrtSynchronizeDevice()
    with fails("507899.*injected"):
        cann.malloc(64)
    assert cann.control.upflow_emu_failed_call() == b"aclrtMalloc"
    cann.control.upflow_emu_fail_call(c.c_uint64(1))
    with fails("507899"):
        cann.aclrtFree(address)
    assert cann.counters()["live_device_bytes"] == live - 96
    assert cann.control.upflow_emu_calls_of(b"aclrtMalloc") == 2


def test_a_capture_over_two_streams_runs_only_when_replayed(cann):
    other, x, middle, y = cann.new_stream(), cann.tensor(ONES), cann.output(ONES), cann.output(ONES)
    cann.aclmdlRICaptureBegin(cann.stream, GLOBAL)
    join(cann, other, cann.stream)
    cann.launch("Neg", x, middle, stream=other)
    join(cann, cann.stream, other)
    cann.launch("Add", middle, middle, 1, y)
    model = end_capture(cann)
    assert np.isnan(cann.read(y)).all()
    for value in (3, 5):
        cann.aclrtMemcpy(x.address, 64, (ONES * value).tobytes(), 64, TO_DEVICE)
        cann.aclmdlRIExecuteAsync(model, cann.stream)
        with fails("replay is still queued"):
            cann.aclmdlRIDestroy(model)
        assert (cann.read(y) == -2 * value).all()
    assert [cann.counters()[name] for name in ("launches", "replays")] == [2, 2]
    with fails("a capture uses this memory"):
        cann.aclrtFree(middle.address)


def test_an_update_replaces_a_group_of_tasks_by_as_many_of_the_same_kind(cann):
    x, y, group = cann.tensor(ONES), cann.output(ONES), c.c_void_p()
    cann.aclmdlRICaptureBegin(cann.stream, RELAXED)
    cann.aclmdlRICaptureTaskGrpBegin(cann.stream)
    cann.launch("Muls", x, 2, y)
    cann.aclmdlRICaptureTaskGrpEnd(cann.stream, c.byref(group))
    model = end_capture(cann)
    cann.aclmdlRICaptureTaskUpdateBegin(cann.stream, group)
    cann.launch("Neg", x, y)
    with fails("the number and the kinds"):
        cann.aclmdlRICaptureTaskUpdateEnd(cann.stream)
    cann.aclmdlRICaptureTaskUpdateBegin(cann.stream, group)
    cann.launch("Muls", x, 3, y)
    cann.aclmdlRICaptureTaskUpdateEnd(cann.stream)
    assert np.isnan(cann.read(y)).all()
    cann.aclmdlRIExecuteAsync(model, cann.stream)
    with fails("still queued"):
        cann.aclmdlRICaptureTaskUpdateBegin(cann.stream, group)
    assert (cann.read(y) == 3).all()


def wait_for_outside_event(cann, _):
    event = cann.new_event()
    cann.aclrtRecordEvent(event, cann.new_stream())
    cann.aclrtStreamWaitEvent(cann.stream, event)


def wait_for_captured_event(cann, _):
    event = cann.new_event()
    cann.aclrtRecordEvent(event, cann.stream)
    cann.aclrtSynchronizeEvent(event)


def copy_on_another_thread(cann, address):
    on_another_thread(lambda: (cann.aclrtSetCurrentContext(cann.context), cann.download(address, BYTES)))


@pytest.mark.parametrize(
    ("mode", "action", "code"),
    [
        (RELAXED, lambda cann, _: cann.aclrtSynchronizeStream(cann.stream), 107027),
        (RELAXED, lambda cann, _: cann.aclrtSynchronizeDevice(), 107027),
        (RELAXED, lambda cann, address: fill(cann, address, 0, None), 107030),
        (RELAXED, wait_for_outside_event, 107024),
        (RELAXED, wait_for_captured_event, 107028),
        (THREAD_LOCAL, lambda cann, address: cann.download(address, BYTES), 107030),
        (GLOBAL, copy_on_another_thread, 107030),
    ],
)
def test_an_illegal_call_spoils_a_capture(cann, mode, action, code):
    address = cann.malloc(64)
    cann.aclmdlRICaptureBegin(cann.stream, mode)
    with fails(str(code)):
        action(cann, address)
    with fails("507903"):
        end_capture(cann)


def test_a_stream_that_joins_a_capture_must_come_back(cann):
    other, address = cann.new_stream(), cann.malloc(64)
    cann.aclmdlRICaptureBegin(cann.stream, THREAD_LOCAL)
    copy_on_another_thread(cann, address)
    join(cann, other, cann.stream)
    fill(cann, address, 0, other)
    with fails("107025"):
        end_capture(cann)
    with fails("107029"):
        end_capture(cann)
