"""Runs that end later. Upflow's threads never run Python: they write a ticket to a pipe, which a thread here reads.

Another thread calls the futures' callbacks, so that one of those may wait for a future.
"""

import atexit
import itertools
import os
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias

from upflow import _native
from upflow._runtime import LOGGER

_Start: TypeAlias = Callable[[int, int], _native.Run]
_Convert: TypeAlias = Callable[[_native.Run], list[Any]]
_TICKET_SIZE = 8
_STOP = 0


class RunFuture(Future[list[Any]]):
    """Can also be awaited. cancel() works until the run has ended, and stops it."""

    def __init__(self, convert: _Convert) -> None:
        super().__init__()
        self._convert: _Convert | None = convert
        self._run: _native.Run | None = None

    def cancel(self) -> bool:
        is_cancelled = super().cancel()
        if is_cancelled and (run := self._run):
            run.cancel()
        return is_cancelled

    def add_done_callback(self, fn: Callable[[Future[list[Any]]], object]) -> None:
        super().add_done_callback(lambda future: _dispatcher.call_back(fn, future))

    def __await__(self) -> Generator[Any, None, list[Any]]:
        import asyncio  # Whoever awaits has paid for the import.

        # Not through the callbacks' thread, on which the event loop may be.
        twin: Future[list[Any]] = Future()
        twin.add_done_callback(lambda _: twin.cancelled() and self.cancel())
        super().add_done_callback(lambda _: self._pass_on(twin))
        return asyncio.wrap_future(twin).__await__()

    def _pass_on(self, twin: Future[list[Any]]) -> None:
        if self.cancelled():
            twin.cancel()
        elif twin.set_running_or_notify_cancel():
            error = self.exception()
            twin.set_exception(error) if error else twin.set_result(self.result())

    def _finish(self) -> None:
        # A finished future keeps neither the run nor the session.
        run, convert, self._run, self._convert = self._run, self._convert, None, None
        if run is None or convert is None or not self.set_running_or_notify_cancel():
            return
        try:
            outputs = convert(run)
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(outputs)


def _started(work: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread


class _Dispatcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[int, RunFuture] = {}
        self._tickets = itertools.count(_STOP + 1)
        self._thread: threading.Thread | None = None
        self._caller: threading.Thread | None = None
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._is_closed = False

    def submit(self, start: _Start, convert: _Convert) -> RunFuture:
        future = RunFuture(convert)
        with self._lock:
            if self._is_closed:
                raise RuntimeError("cannot start an asynchronous run while the interpreter exits")
            if self._thread is None:
                self._reading, self._writing = os.pipe()
                self._caller = self._caller or _started(self._call, "upflow-callbacks")
                self._thread = _started(self._serve, "upflow-futures")
            ticket = next(self._tickets)
            future._run = start(self._writing, ticket)
            self._futures[ticket] = future
        return future

    def _serve(self) -> None:
        while not self._is_closed or self._futures:
            self._finish(int.from_bytes(os.read(self._reading, _TICKET_SIZE), sys.byteorder))

    def _finish(self, ticket: int) -> None:
        with self._lock:
            future = self._futures.pop(ticket, None)
        if future is not None:
            future._finish()

    def call_back(self, callback: Callable[[Future[list[Any]]], object], future: Future[list[Any]]) -> None:
        if threading.current_thread() is self._thread:
            self._calls.put(partial(callback, future))
        else:
            callback(future)

    def _call(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except BaseException:  # A callback's SystemExit, say, must not strand the others.
                LOGGER.exception("a callback of a run failed")
            del call

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            futures = list(self._futures.values())
        for future in futures:
            future.cancel()
        if self._thread is not None:
            os.write(self._writing, _STOP.to_bytes(_TICKET_SIZE, sys.byteorder))
            self._thread.join()
        if self._caller is not None:
            self._calls.put(None)
            self._caller.join()


_dispatcher = _Dispatcher()


def submit(start: _Start, convert: _Convert) -> RunFuture:
    return _dispatcher.submit(start, convert)


def _start_afresh() -> None:
    global _dispatcher
    _dispatcher = _Dispatcher()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _dispatcher.close())
