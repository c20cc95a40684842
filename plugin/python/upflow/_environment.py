"""UPFLOW_DEVICE, UPFLOW_THREADS and UPFLOW_OPTIONS, which choose for a program that cannot be edited."""

import contextlib
import os
from collections.abc import Iterator

from upflow._errors import Error, InvalidArgumentError

_DEVICE, _THREADS, _OPTIONS = "UPFLOW_DEVICE", "UPFLOW_THREADS", "UPFLOW_OPTIONS"


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def device() -> str:
    """Empty if the choice is left to the program."""
    return _text(_DEVICE)


def threads(otherwise: int) -> int:
    text = _text(_THREADS)
    if text and not text.isdecimal():
        raise InvalidArgumentError(f'{_THREADS} is "{text}", but takes a whole number, or 0 for all cores')
    return int(text) if text else otherwise


def options() -> dict[str, str]:
    settings = [setting.partition("=") for setting in _text(_OPTIONS).split(",") if setting.strip()]
    if not all(key.strip() and equals for key, equals, _ in settings):
        raise InvalidArgumentError(f'{_OPTIONS} is "{_text(_OPTIONS)}", but takes KEY=VALUE, with commas between')
    return {key.strip(): value.strip() for key, _, value in settings}


@contextlib.contextmanager
def named_in_errors() -> Iterator[None]:
    """The program's source does not show where such a setting came from."""
    try:
        yield
    except Error as error:
        settings = [f"{name}={_text(name)}" for name in (_DEVICE, _THREADS, _OPTIONS) if _text(name)]
        if settings and "UPFLOW_" not in str(error):
            error.args = (f"{error} (the environment has {' '.join(settings)})",)
        raise
