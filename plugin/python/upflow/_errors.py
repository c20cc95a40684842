"""One exception for each error code of upflow.h. Most are also the built-in exception that fits."""

import os
import sys
import warnings
from types import FrameType


class Error(RuntimeError):
    """The base of Upflow's exceptions."""


class InvalidArgumentError(Error, ValueError):
    """An input or option is wrong."""


class InvalidModelError(Error, ValueError):
    """The file is damaged, or breaks the rules of ONNX."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but beyond this runtime or device."""


class NotFoundError(Error, LookupError):
    """There is no such file or device."""


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An index or a value lies outside what its tensor or type allows."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or the runtime's limit was reached."""


class DeviceError(Error):
    """The device failed."""


class BuildError(Error):
    """A kernel could not be built."""


class CancelledError(Error):
    """The run or the load was terminated."""


class TimedOutError(Error, TimeoutError):
    """The run passed its timeout."""


class InternalError(Error):
    """A fault in Upflow."""


BY_CODE: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: InvalidModelError,
    3: UnsupportedError,
    4: NotFoundError,
    5: OutOfRangeError,
    6: OutOfMemoryError,
    7: DeviceError,
    8: BuildError,
    9: CancelledError,
    10: TimedOutError,
    11: InternalError,
}

# Tracebacks show the public names.
for _type in (Error, *BY_CODE.values()):
    _type.__module__ = "upflow"


def calling_frame() -> tuple[FrameType, int]:
    """That of the program which called into this package, and its stack level for the caller of this."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=calling_frame()[1])
