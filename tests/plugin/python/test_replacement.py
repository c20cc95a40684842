"""`replace_onnxruntime()` and `python -m upflow`, each in a new process. tests/libraries has real programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
from command_line import DIGITS, ROOT
from python_models import ADD, model

import upflow

REPLACE = "import upflow; upflow.replace_onnxruntime()"
NO_NATIVE_CODE = "assert 'onnxruntime_pybind11_state' not in open('/proc/self/maps').read()"


def launch(*words, **options) -> subprocess.CompletedProcess:
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=600, **options)


def test_nothing_is_replaced_unless_asked_and_too_late_is_an_error():
    assert onnxruntime.InferenceSession is not upflow.InferenceSession
    with pytest.raises(upflow.Error, match=r"already imported, from .*python -m upflow"):
        upflow.replace_onnxruntime()


def test_the_example_of_the_docs_runs():
    page = (ROOT / "docs/from-onnxruntime.md").read_text()
    example = page.partition(f"run-by={Path(__file__).relative_to(ROOT)}\n")[2].partition("```")[0]
    assert launch("-c", example, cwd=DIGITS).stdout.startswith("Upflow")


def test_it_works_where_onnx_runtime_is_not_installed(tmp_path):
    for entry in Path(onnxruntime.__file__).parents[1].glob("numpy*"):
        (tmp_path / entry.name).symlink_to(entry)
    script = f"""
import importlib.metadata, importlib.util, sys
sys.path.append({str(tmp_path)!r})
import numpy, upflow
assert importlib.util.find_spec("onnxruntime") is None
upflow.replace_onnxruntime()
upflow.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi import _pybind_state, build_and_package_info
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.quantization")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == build_and_package_info.__version__
assert onnxruntime.InferenceSession is InferenceSession is upflow.InferenceSession
assert TypeHelper.get_io_numpy_type_map(InferenceSession({ADD!r}))["z"] is numpy.float32
try:
    InferenceSession({ADD!r}, onnxruntime.SessionOptions(optimized_model_filepath="add.ort"))
except upflow.UnsupportedError as error:
    assert "pip install onnxruntime" in str(error)
    _pybind_state.quantize_matmul_4bits()
"""
    assert launch("-S", "-c", script).stderr.endswith("ONNX Runtime's tools: pip install onnxruntime\n")


def test_onnx_runtimes_names_and_exceptions_are_there(python):
    state = onnxruntime.capi.onnxruntime_pybind11_state
    exceptions = [name for name, kind in vars(state).items() if isinstance(kind, type) and issubclass(kind, Exception)]
    public = [name for name, value in vars(onnxruntime).items() if callable(value) and not name.startswith("_")]
    python(
        REPLACE,
        f"""
        import onnxruntime, pytest
        from python_models import LOOKUP
        state = onnxruntime.capi.onnxruntime_pybind11_state
        assert onnxruntime.__version__ == {onnxruntime.__version__!r}
        assert all(getattr(onnxruntime, name) is getattr(upflow, name) for name in {public})
        assert all(issubclass(getattr(state, name), upflow.Error) for name in {exceptions})
        with pytest.raises(state.NoSuchFile):
            onnxruntime.InferenceSession("absent.onnx")
        with pytest.raises(state.InvalidProtobuf):
            onnxruntime.InferenceSession(b"rubbish")
        with pytest.raises(state.InvalidArgument):
            onnxruntime.InferenceSession(LOOKUP).run(None, dict(ids=[[4]]))
        """,
        NO_NATIVE_CODE,
    )


def test_onnx_runtimes_own_tools_run_on_upflow(python, tmp_path):
    python(
        REPLACE,
        f"""
        import logging, os, numpy as np, onnxruntime
        from onnxruntime import quantization
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        os.chdir({str(tmp_path)!r})
        quantization.quant_pre_process({str(DIGITS / "model.onnx")!r}, "ready.onnx", skip_symbolic_shape=True)
        feeds = [dict(image=image) for image in np.random.default_rng(0).random((4, 1, 1, 8, 8), np.float32)]
        class Reader(quantization.CalibrationDataReader):
            def get_next(self, left=iter(feeds)):
                return next(left, None)
        quantization.quantize_static("ready.onnx", "int8.onnx", Reader())
        exact, rough = (onnxruntime.InferenceSession(name).run(None, feeds[0]) for name in ("ready.onnx", "int8.onnx"))
        assert 0 < np.abs(exact[0] - rough[0]).max() < 0.1
        """,
        NO_NATIVE_CODE,
        """
        packed, scales, zeros = np.zeros((1, 1, 16), np.uint8), np.zeros(1, np.float32), np.zeros(1, np.uint8)
        quantize_matmul_4bits(packed, np.full((32, 1), 8, np.float32), scales, zeros, 32, 1, 32, True)
        assert abs(scales[0]) == 1
        """,
    )


def test_onnx_runtimes_tools_get_its_rewrites(python, tmp_path):
    source = model("(float[1] x) => (float[1] y) <float[1] k = {2}> { minus = Neg(k)  y = Add(x, minus) }")
    (tmp_path / "model.onnx").write_bytes(source)
    python(
        REPLACE,
        f"""
        import logging, os, pathlib, onnx, onnxruntime
        from onnxruntime.tools import convert_onnx_models_to_ort as converter
        os.chdir({str(tmp_path)!r})
        logging.disable(logging.INFO)
        styles = [converter.OptimizationStyle.Fixed]
        converter.convert_onnx_models_to_ort(pathlib.Path("model.onnx"), None, styles, save_optimized_onnx_model=True)
        assert [node.op_type for node in onnx.load("model.optimized.onnx").graph.node] == ["Add"]
        assert "ai.onnx;14;Add" in pathlib.Path("model.required_operators.config").read_text()
        assert onnxruntime.InferenceSession("model.ort").run(None, dict(x=[5])) == [3]
        """,
        NO_NATIVE_CODE,
    )


def test_a_python_without_upflow_keeps_onnx_runtime():
    """As one does that a launched program starts."""
    environment = {**os.environ, "PYTHONPATH": upflow._replacement.STAND_IN}
    done = launch("-c", "import onnxruntime.backend; print(onnxruntime.__file__)", env=environment, cwd="/")
    assert done.stdout == f"{onnxruntime.__file__}\n" and "Upflow is not installed" in done.stderr


def test_workers_of_multiprocessing_get_upflow_and_its_sessions(tmp_path):
    (tmp_path / "worker.py").write_text("""
import onnxruntime
def work(session):
    return onnxruntime.get_build_info()[:6], session.run(None, {"x": [[1, 2, 3]], "y": [[1, 1, 1]]})[0].tolist()
""")
    script = f"""{REPLACE}
import multiprocessing, worker
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(worker.work, [worker.onnxruntime.InferenceSession({ADD!r})]))
"""
    assert launch("-c", script, cwd=tmp_path).stdout == "('Upflow', [[2.0, 3.0, 4.0]])\n"


@pytest.mark.parametrize("words", [("-Bm", "upflow", "job.py"), ("-B", "-mupflow", "-m", "job")], ids=" ".join)
def test_the_launcher_runs_a_program_as_python_does(tmp_path, words):
    (tmp_path / "job.py").write_text("""
import importlib.util, json, os, sys
found = importlib.util.find_spec("onnxruntime").origin
print(json.dumps([__name__, sys.argv[1:], sys.dont_write_bytecode, "numpy" in sys.modules, "upflow" in found]))
sys.exit(7)
""")
    done = launch(*words, "-m", "upflow", "", cwd=tmp_path, env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""})
    assert (done.returncode, json.loads(done.stdout)) == (7, ["__main__", ["-m", "upflow", ""], True, False, True])
