import os
import shutil
import sys
from pathlib import Path

import pytest
from command_line import BUILD, ROOT, Upflow, execute

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# The Python package of the build tree, for the tests and for the processes that they start.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory) -> Path:
    """One kernel cache for the whole test run, so that no test sees or fills the user's."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["UPFLOW_CACHE_DIR"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def upflow() -> Upflow:
    cli = Upflow()
    if not cli.path.exists():
        pytest.exit(f"{BUILD} has no bin/upflow: run make, or set UPFLOW_BUILD_DIR", returncode=1)
    return cli


@pytest.fixture(scope="session")
def installed(tmp_path_factory) -> Path:
    """An installation that was moved afterwards."""
    folder = tmp_path_factory.mktemp("installed")
    execute("cmake", "--install", BUILD, "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after it moved")


@pytest.fixture(scope="session")
def example_backend(tmp_path_factory) -> Path:
    """Built as a third party would: one compiler call that sees backend.h alone."""
    plugin = tmp_path_factory.mktemp("example") / "libupflow_backend_example.so"
    source = ROOT / "backends/example/example.c"
    execute("cc", "-std=c99", "-shared", "-fPIC", "-I", ROOT / "backends/include", source, "-o", plugin)
    return plugin


@pytest.fixture
def cann_without_aclnn(tmp_path_factory, monkeypatch) -> None:
    """Makes the device "ascend" an emulated CANN that has no prebuilt operators, so that all must be compiled."""
    root = tmp_path_factory.mktemp("cann")
    shutil.copytree(
        BUILD / "lib/upflow/ascend-emu/910B4/lib64", root / "lib64", ignore=shutil.ignore_patterns("libopapi*")
    )
    monkeypatch.setenv("ASCEND_HOME_PATH", str(root))
