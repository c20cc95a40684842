"""Runtimes, which own threads and the cache, and the devices that they open."""

import contextlib
import json
import logging
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from upflow import _environment, _native
from upflow._errors import InvalidArgumentError

LOGGER = logging.getLogger("upflow")
StrPath: TypeAlias = str | os.PathLike[str]


def checked_count(name: str, value: int, bits: int = 63) -> int:
    count = operator.index(value)
    if not 0 <= count < 1 << bits:
        raise InvalidArgumentError(f"{name} is {count}, but must lie between 0 and {(1 << bits) - 1}")
    return count


def card_index(device_name: str) -> int:
    selector = device_name.partition(":")[2]
    return int(selector) if selector.isdecimal() else 0


def handles_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def logging_level(severity: int) -> int:
    """From ONNX Runtime's scale, on which 0 is verbose, 2 warning and 4 fatal."""
    return logging.DEBUG * (severity + 1)


@contextlib.contextmanager
def logging_from(severity: int) -> Iterator[None]:
    """Drops this thread's messages below a severity."""
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        return record.levelno >= logging_level(severity) or threading.get_ident() != thread

    LOGGER.addFilter(passes)
    try:
        yield
    finally:
        LOGGER.removeFilter(passes)


def _log_level() -> int:
    # Only debug messages are costly to make, so `logging` filters the others.
    return 1 if LOGGER.isEnabledFor(logging.DEBUG) else 2


class MemoryStats(NamedTuple):
    live_bytes: int
    cached_bytes: int
    peak_bytes: int
    allocations: int


class BuildStats(NamedTuple):
    kernels_built: int
    kernels_shared: int
    kernels_cached: int
    build_ms: float


class Runtime:
    """Threads, backends and a kernel cache. Zero or None means the default; `cache_dir=""` turns the cache off."""

    def __init__(
        self,
        *,
        threads: int = 0,
        cache_dir: StrPath | None = None,
        cache_limit: int = 0,
        memory_limit: int = 0,
        backends: Iterable[StrPath] = (),
    ) -> None:
        if isinstance(backends, str):
            raise TypeError("backends must be a list of paths, not one path")
        self._threads = threads
        backends = [os.path.abspath(path) if os.sep in os.fspath(path) else path for path in backends]
        self._make_again: Callable[[], Runtime] = partial(
            Runtime,
            threads=threads,
            cache_dir=cache_dir and os.path.abspath(cache_dir),
            cache_limit=cache_limit,
            memory_limit=memory_limit,
            backends=backends,
        )
        self._handle = _native.create_runtime(
            checked_count("threads", threads, bits=31),
            None if cache_dir is None else os.fsencode(cache_dir),
            checked_count("cache_limit", cache_limit),
            checked_count("memory_limit", memory_limit),
            [os.fsencode(path) for path in backends],
            _log_level(),
        )

    def __reduce__(self) -> Any:
        """A pickled runtime is its arguments."""
        return self._make_again, ()

    def devices(self) -> list[dict[str, Any]]:
        """Tries each kind of device, and gives its "name", "description", "available" and "detail"."""
        return json.loads(self._handle.devices())

    def describe_cache(self) -> dict[str, Any]:
        return json.loads(self._handle.describe_cache())

    def clear_cache(self) -> None:
        self._handle.clear_cache()


@contextlib.contextmanager
def _resolving(name: str, options: Mapping[str, object] | None) -> Iterator[tuple[str, dict[str, str]]]:
    """The environment says what "auto" is."""
    settings = {key: str(value) for key, value in (options or {}).items()}
    if name != "auto":
        yield name, settings
        return
    with _environment.named_in_errors():
        yield _environment.device() or name, _environment.options() | settings


class Device:
    """`name` is auto, cpu, ascend[:INDEX], ascend-emu[:CHIP], reference, or another backend's. `options` go to it."""

    def __init__(
        self, name: str = "auto", options: Mapping[str, object] | None = None, *, runtime: Runtime | None = None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a device is named by a string such as "cpu", not by {type(name).__name__}')
        self.runtime = runtime or shared_runtime()
        with _resolving(name, options) as (name, settings):
            self._handle = self.runtime._handle.open(name, list(settings.items()))
        self.name = self._handle.name()
        self._arguments = name, settings

    def __reduce__(self) -> Any:
        """A pickled device is its arguments, and is opened again. So "auto" may be another one there."""
        name, settings = self._arguments
        return as_device, (name, self.runtime, settings)

    def memory(self) -> MemoryStats:
        return MemoryStats(*self._handle.memory())

    def trim(self) -> None:
        """Gives cached memory back to the device."""
        self._handle.trim()

    def synchronize(self) -> None:
        """Waits for the operators called on this device so far. Their errors stay with their results."""
        self._queue.wait()

    def _running(self, model: _native.Model) -> "Device":
        """Itself, unless `model` is precompiled and has chosen options that this device left open."""
        if (handle := model.device_other_than(self._handle)) is None:
            return self
        twin = Device.__new__(Device)
        twin.runtime, twin._handle, twin.name, twin._arguments = self.runtime, handle, self.name, self._arguments
        return twin

    @cached_property
    def _queue(self) -> _native.Queue:
        return _native.Queue(self._handle)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


# Weak, so that threads and cached memory go with their last user.
_runtimes: WeakValueDictionary[tuple[object, ...], Runtime] = WeakValueDictionary()
_devices: WeakValueDictionary[tuple[object, ...], Device] = WeakValueDictionary()
os.register_at_fork(after_in_child=_runtimes.clear)


def shared_runtime(threads: int = 0, memory_limit: int = 0) -> Runtime:
    threads = _environment.threads(otherwise=threads)
    key = (threads, memory_limit, _log_level(), os.environ.get("UPFLOW_CACHE_DIR"))
    if (runtime := _runtimes.get(key)) is None:
        runtime = _runtimes.setdefault(key, Runtime(threads=threads, memory_limit=memory_limit))
        runtime._make_again = partial(shared_runtime, threads, memory_limit)
    return runtime


def as_device(device: Device | str, runtime: Runtime | None = None, options: Mapping[str, str] | None = None) -> Device:
    if isinstance(device, Device):
        return device
    runtime = runtime or shared_runtime()
    with _resolving(device, options) as (name, settings):
        key = (name, runtime, *sorted(settings.items()))
        return _devices.get(key) or _devices.setdefault(key, Device(name, settings, runtime=runtime))
