"""The options of one run: Upflow's, or ONNX Runtime's own object."""

import contextlib
import os
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from upflow import _native
from upflow._adapters import LoraAdapter
from upflow._errors import InvalidArgumentError, NotFoundError, warn

_SHRINKAGE = "memory.enable_memory_arena_shrinkage"
# These are for providers that Upflow does not stand in for, or permit a run to return early.
_TUNING_PREFIXES = ("gpu_graph_id", "disable_synchronize_execution_providers", "qnn.", "ep.")
_POLL_SECONDS = 0.02


class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options. `timeout` is in seconds."""

    # A misspelt limit is an error. The last four only tune ONNX Runtime and its logs, and have no effect.
    __slots__ = (
        *("__weakref__", "_adapters", "_entries", "_flag", "timeout"),
        *("log_severity_level", "log_verbosity_level", "logid", "only_execute_path_to_fetches"),
    )

    def __init__(self, *, timeout: float | None = None) -> None:
        self.timeout = timeout
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._adapters: tuple[Mapping[str, Any], ...] = ()
        self._flag = _native.Flag()

    @property
    def terminate(self) -> bool:
        return self._flag.get()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._flag.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        if key != _SHRINKAGE and not key.startswith(_TUNING_PREFIXES):
            warn(f'the entry "{key}" has no effect')
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise NotFoundError(f'the options have no entry "{key}"')
        return self._entries[key]

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        """The runs that get these options also get its weights, as inputs."""
        if not isinstance(adapter, LoraAdapter) or adapter._weights is None:
            raise InvalidArgumentError("add_active_adapter needs an upflow.LoraAdapter whose Load() has succeeded")
        self._adapters += (adapter._weights,)


class _Relay:
    """ONNX Runtime's object tells nobody when `terminate` is set, so a thread looks for as long as its runs last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: WeakKeyDictionary[_native.Flag, Any] = WeakKeyDictionary()
        self._is_polling = False

    def follow(self, options: Any) -> _native.Flag:
        flag = _native.Flag()
        flag.set(bool(options.terminate))
        with self._lock:
            self._watched[flag] = options
            if not self._is_polling:
                threading.Thread(target=self._poll, name="upflow-terminate", daemon=True).start()
                self._is_polling = True
        return flag

    def _poll(self) -> None:
        while self._pass_on():
            time.sleep(_POLL_SECONDS)

    def _pass_on(self) -> bool:
        with self._lock:
            for flag, options in self._watched.items():
                if options.terminate:
                    flag.set(True)
            self._is_polling = bool(self._watched)
            return self._is_polling


_relay = _Relay()
os.register_at_fork(after_in_child=lambda: _Relay.__init__(_relay))


class Limits(NamedTuple):
    timeout: float = 0.0
    terminate: _native.Flag | None = None  # To be kept until the run ends.
    keeps_memory: bool = True
    adapters: tuple[Mapping[str, Any], ...] = ()


def limits_of(options: Any) -> Limits:
    if isinstance(options, RunOptions):
        if options.timeout is not None and not options.timeout > 0:
            raise InvalidArgumentError(
                f"timeout is {options.timeout}, but must be a positive number of seconds or None"
            )
        return Limits(
            float(options.timeout or 0), options._flag, not options._entries.get(_SHRINKAGE), options._adapters
        )
    if not hasattr(options, "terminate"):
        raise TypeError(f"run_options must be a RunOptions, not {type(options).__name__}")
    shrinks = False
    with contextlib.suppress(RuntimeError, AttributeError):
        shrinks = bool(options.get_run_config_entry(_SHRINKAGE))
    return Limits(terminate=_relay.follow(options), keeps_memory=not shrinks)
