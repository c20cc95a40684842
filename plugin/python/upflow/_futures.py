"""Runs that end later. Upflow's threads never run Python: they write a ticket to a pipe, which a thread here reads."""

import atexit
import itertools
import os
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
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

    def __await__(self) -> Generator[Any, None, list[Any]]:
        import asyncio  # Whoever awaits has paid for the import.

        return asyncio.wrap_future(self).__await__()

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


class _Dispatcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[int, RunFuture] = {}
        self._tickets = itertools.count(_STOP + 1)
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def submit(self, start: _Start, convert: _Convert) -> RunFuture:
        future = RunFuture(convert)
        with self._lock:
            if self._is_closed:
                raise RuntimeError("cannot start an asynchronous run while the interpreter exits")
            if self._thread is None:
                self._reading, self._writing = os.pipe()
                thread = threading.Thread(target=self._serve, name="upflow-futures", daemon=True)
                thread.start()
                self._thread = thread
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
        try:
            if future is not None:
                future._finish()
        except BaseException:  # A callback's SystemExit, say, must not strand the other runs.
            LOGGER.exception("a callback of a run failed")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            futures = list(self._futures.values())
        for future in futures:
            future.cancel()
        if self._thread is not None:
            os.write(self._writing, _STOP.to_bytes(_TICKET_SIZE, sys.byteorder))
            self._thread.join()


_dispatcher = _Dispatcher()


def submit(start: _Start, convert: _Convert) -> RunFuture:
    return _dispatcher.submit(start, convert)


def _start_afresh() -> None:
    global _dispatcher
    _dispatcher = _Dispatcher()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _dispatcher.close())
