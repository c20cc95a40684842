"""Upflow, in the place of ONNX Runtime."""

import importlib.util

if importlib.util.find_spec("upflow") is None:
    from ._step_aside import step_aside

    step_aside()
else:
    import upflow
    from upflow._ort_api import *  # noqa: F403
    from upflow._replacement import real_folder

    from . import capi  # noqa: F401 (Before the real one can be found.)
    from .capi.build_and_package_info import __version__, package_name  # noqa: F401

    __upflow_version__ = upflow.__version__
    version = __version__
    cuda_version = ""

    # ONNX Runtime's tools, such as `quantization`, are plain Python. Where they are installed, they run on Upflow.
    if _folder := real_folder():
        __path__.insert(0, _folder)  # noqa: F405
