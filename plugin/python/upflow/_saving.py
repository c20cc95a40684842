"""What `optimized_model_filepath` writes.

A program that loads the file again is served best by the nodes that it gave: Upflow's rewrites are not ONNX, and its
cache keeps them. But a .ort file is for ONNX Runtime's own builds, and its tools ask for the sake of its rewrites. So
there the real package writes the file, in a process of its own.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from upflow import _onnx_writer
from upflow._errors import Error, InvalidModelError, UnsupportedError, calling_frame
from upflow._model_source import ModelSource
from upflow._options import Overrides, SavedModel
from upflow._replacement import real_folder, real_path

_OPTION = "optimized_model_filepath"
_WRITER = """
import json, os, sys
job = json.load(sys.stdin)
sys.path[:] = job["modules"]
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The import starts it, before any call could stop it.
import onnxruntime

options = onnxruntime.SessionOptions()
options.optimized_model_filepath, options.intra_op_num_threads = job["target"], 1
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(job["level"])
for key, value in job["entries"].items():
    options.add_session_config_entry(key, value)
for name, extent in job["extents_by_name"].items():
    options.add_free_dimension_override_by_name(name, extent)
for denotation, extent in job["extents_by_denotation"].items():
    options.add_free_dimension_override_by_denotation(denotation, extent)
onnxruntime.InferenceSession(job["model"], options, ["CPUExecutionProvider"], disabled_optimizers=job["disabled"])
"""


def _is_called_by_a_tool() -> bool:
    folder = real_folder()
    return folder is not None and Path(calling_frame()[0].f_code.co_filename).resolve().is_relative_to(
        Path(folder).resolve()
    )


def _save_by_onnx_runtime(source: ModelSource, overrides: Overrides, saved: SavedModel, disabled: list[str]) -> None:
    if real_folder() is None:
        raise UnsupportedError(
            f"{_OPTION}: only ONNX Runtime converts to and from its .ort format: pip install onnxruntime"
        )
    with tempfile.TemporaryDirectory(prefix="upflow-") as folder:
        model = Path(folder, "model.ort" if source.is_ort_format() else "model.onnx")
        if source.is_ort_format():
            model.write_bytes(source.read())
        else:
            _onnx_writer.write(source, overrides.initializers, model)
        job = {
            # The working folder comes last: the program may have entered it after its own imports.
            "modules": sorted(real_path(), key=lambda entry: not Path(entry).is_absolute()),
            "model": str(model),
            "target": saved.path,
            "level": saved.level,
            "entries": saved.entries,
            "extents_by_name": overrides.extents_by_name,
            "extents_by_denotation": overrides.extents_by_denotation,
            "disabled": disabled,
        }
        command = [sys.executable, "-I", "-c", _WRITER]
        done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        reason = done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"
        raise Error(f"{_OPTION}: ONNX Runtime could not write {saved.path}: {reason}")


def save(source: ModelSource, overrides: Overrides, saved: SavedModel, disabled: list[str]) -> None:
    is_from_ort = source.is_ort_format()
    if is_from_ort and overrides.initializers:
        raise UnsupportedError(f"{_OPTION} cannot replace the weights of a .ort file; load its .onnx file")
    try:
        if _is_called_by_a_tool():
            _save_by_onnx_runtime(source, overrides, saved, disabled)
        elif is_from_ort and saved.is_ort_format:
            Path(saved.path).write_bytes(source.read())
        elif is_from_ort or saved.is_ort_format:
            # Without the one rewrite that would tie the file to this kind of processor.
            _save_by_onnx_runtime(source, overrides, saved, [*disabled, "NchwcTransformer"])
        else:
            _onnx_writer.write(source, overrides.initializers, Path(saved.path), saved.data_name, saved.least_bytes)
    except InvalidModelError as error:
        raise InvalidModelError(f"{_OPTION} cannot write this model: {error}") from None
