"""Runs a test in a process of its own, which has not loaded Upflow, and may fork, exit or mount what it likes."""

import ctypes
import multiprocessing
import subprocess
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import pytest

# Only a hang takes this long.
PATIENCE_SECONDS = 300
LIBC = ctypes.CDLL(None)

multiprocessing.set_forkserver_preload(["c_abi", "pytest"])


def report_failure(pipe: Connection, body: Callable[..., None], *arguments: Any) -> None:
    try:
        body(*arguments)
    except pytest.skip.Exception as reason:
        pipe.send(("skip", str(reason)))
    except BaseException:
        pipe.send(("fail", traceback.format_exc()))


def in_process(body: Callable[..., None], *arguments: Any, start_method: str = "forkserver") -> None:
    """Fails as `body` does, or if its process crashes or hangs. With "fork", that process is a copy of this one."""
    context: Any = multiprocessing.get_context(start_method)
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=report_failure, args=(writer, body, *arguments))
    process.start()
    process.join(PATIENCE_SECONDS)
    status = process.exitcode
    process.kill()
    if reader.poll():
        verdict, words = reader.recv()
        getattr(pytest, verdict)(words)
    assert status == 0


def mount_privately(folder: object, options: str) -> None:
    """Covers `folder` with an empty file system in memory that no other process sees."""
    new_mount_namespace = 0x20000
    if LIBC.unshare(new_mount_namespace) != 0:
        pytest.skip("this process may not have mounts of its own")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "-o", options, "tmpfs", str(folder)], check=True)
