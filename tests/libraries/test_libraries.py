"""Public libraries, unchanged, give on `python -m upflow` what they give on ONNX Runtime."""

import functools
import os
import pickle
import subprocess
import sys

import jobs
import numpy as np
import pytest

TOLERANCE = 1e-3  # Of the largest value.
ANSWERS = {
    "rapidocr": jobs.SENTENCES,
    "ddddocr": ["7h3k", "48235"],
    "magika": ["python", "json", "jpeg"],
    "sentence_transformers": jobs.SENTENCES[1],
    "silero_vad": 2,
    "faster_whisper": 2,
    "openwakeword": ["hey_jarvis_v0.1"],
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    """Runs a job in a new process: on Upflow's `device`, or for None on ONNX Runtime."""
    shared = tmp_path_factory.mktemp("shared")
    for repository in jobs.HUB_FILES:
        jobs.hub_folder(repository)

    @functools.cache
    def run(job: str, device: str | None) -> jobs.Results:
        folder = tmp_path_factory.mktemp(job)
        command = [sys.executable, *(["-m", "upflow"] if device else []), jobs.__file__, job, shared, "answer"]
        environment = {**os.environ, **OFFLINE, "UPFLOW_DEVICE": "" if device in (None, "cpu") else device}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, done.stderr[-4000:]
        assert "has no effect" not in done.stderr and "have no effect" not in done.stderr
        results, are_on_card, has_onnxruntime = pickle.loads((folder / "answer").read_bytes())
        assert are_on_card == {device == "ascend-emu"}
        assert has_onnxruntime == (device is None)
        return results

    np.save(shared / "speech.npy", run("piper", None)["sound"])
    return run


@pytest.mark.parametrize(
    ("job", "device"),
    [
        *((job, "cpu") for job in jobs.JOBS),
        *((job, "ascend-emu") for job in ("silero_vad", "openwakeword", "ddddocr", "fastembed")),
    ],
)
def test_a_library_gives_what_it_gives_on_onnx_runtime(results_of, job, device):
    expected, got = results_of(job, None), results_of(job, device)
    assert got.get("answer") == ANSWERS.get(job)
    for name, value in expected.items():
        if isinstance(value, np.ndarray):
            allowed = TOLERANCE * np.abs(value).max() if value.dtype.kind == "f" else 0
            np.testing.assert_allclose(got[name], value, rtol=0, atol=allowed, err_msg=name, strict=True)
        else:
            assert got[name] == value
