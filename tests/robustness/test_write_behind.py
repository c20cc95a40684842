"""Large weights reach the cache after the load has returned, whatever the process does next."""

import os
import shutil
import time
from pathlib import Path

import pytest
from c_abi import Model, call, create, open_device, struct
from lookup_model import LAST, write_lookup_model
from processes import LIBC, PATIENCE_SECONDS, in_process

LARGE = 9 << 20


def load(folder, name="model.onnx"):
    return Model(open_device("cpu", cache_dir=bytes(folder / "cache")), folder / name)


def mapped_files():
    return Path("/proc/self/maps").read_text()


def large_entries(folder):
    return [file for file in folder.glob("cache/entries/*") if len(file.name) == 32 and file.stat().st_size >= LARGE]


def run_until_written(model, folder):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not large_entries(folder):
        assert model(LAST) == 1 and time.monotonic() < deadline
    model.release()


def idle_until_written(model, folder):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not large_entries(folder):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    model.release()


def run_in_a_child(model, _):
    def run_and_release():
        assert model(LAST) == 1
        model.release()

    in_process(run_and_release, start_method="fork")


def load_a_copy(_, folder):
    shutil.copy(folder / "model.onnx", folder / "copy.onnx")
    second = load(folder, "copy.onnx")
    assert second(LAST) == 1 and str(folder / "cache") in mapped_files()


SEQUELS = {
    "release": lambda model, _: model.release(),
    "exit": lambda *_: LIBC.exit(0),
    "fork": run_in_a_child,
    "run without a pause": run_until_written,
    "idle": idle_until_written,
    "load a copy": load_a_copy,
}


def load_and_then(folder, sequel):
    model = load(folder)
    SEQUELS[sequel](model, folder)
    os._exit(0)


def start_warm(folder):
    model = load(folder)
    assert model(LAST) == 1 and str(folder / "cache") in mapped_files()
    assert "backend_cpu" in mapped_files()
    assert "backend_reference" not in mapped_files() and "backend_ascend" not in mapped_files()


@pytest.mark.parametrize("sequel", SEQUELS)
def test_the_next_start_is_warm_and_loads_only_its_own_backend(tmp_path, sequel):
    write_lookup_model(tmp_path, 1, LARGE, embedded=True)
    in_process(load_and_then, tmp_path, sequel)
    in_process(start_warm, tmp_path)


def test_a_cleared_cache_stays_empty(tmp_path):
    runtime = create("uf_runtime_create", struct("uf_runtime_options", cache_dir=bytes(tmp_path / "cache")))
    model = Model(create("uf_device_open", runtime, b"cpu", None, 0), write_lookup_model(tmp_path, 1, LARGE))
    call("uf_runtime_clear_cache", runtime)
    model.release()
    assert list(tmp_path.glob("cache/entries/*")) == []
