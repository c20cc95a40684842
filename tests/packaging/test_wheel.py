"""Upflow as a new Python user gets it: in a fresh environment, with no compiler on the path."""

import platform
import re
import shutil
import sys
from pathlib import Path

import pytest
import shipped
from command_line import DIGITS, ROOT, execute
from installed_wheel import check_models
from provide import provide


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a new environment of a pinned Python, and returns the folder of the package that it installs there."""

    def install(python: str, requirement: object) -> Path:
        monkeypatch.delenv("PYTHONPATH")
        execute(provide(python) / "bin/python", "-m", "venv", tmp_path / "venv")
        monkeypatch.setenv("UPFLOW_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        for name in ("env", "git", "sh", "uname"):
            (tmp_path / "venv/bin" / name).symlink_to(shutil.which(name))
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(tmp_path / "venv/bin"))
            execute("pip", "install", "--no-compile", requirement)
        monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
        [package] = tmp_path.glob("venv/lib/*/site-packages/upflow")
        return package

    return install


def check(package: Path) -> None:
    shipped.check_portable(package)
    check_models(["python"], package, "cpu", Path.cwd())
    assert Path(shutil.which("upflow")).is_relative_to(package.parents[3])
    execute("upflow", "test", DIGITS, "--device", "ascend-emu", "--no-fallback")
    execute("upflow", "selftest", "--device", "cpu")


@pytest.mark.parametrize(
    ("python", "tag"),
    [("oldest-python", "cp310-cp310"), ("test-tools", "cp311-cp311"), ("newest-python", "cp312-abi3")],
)
def test_a_wheel_runs_minilm_and_is_complete(install, python, tag):
    package = install(python, shipped.wheel(platform.machine(), tag))
    check(package)
    assert len(list(package.glob("_native*.so"))) == 1
    execute("upflow", "run", "absent.onnx", status=1)
    assert "pip install 'upflow[ray]'" in execute("python", "-c", "import upflow.ray", status=1).stderr
    notices = {path.stem for path in package.glob("share/doc/upflow/third-party/*")}
    assert {"fmt", "llvm", "nanobind", "onetbb", "onnx", "protobuf", "re2", "spdlog", "zlib", "zstd"} <= notices


def test_a_wheel_has_types(install):
    install("test-tools", shipped.wheel(platform.machine(), "cp311-cp311"))
    Path("typed.py").write_text("import upflow\n\nupflow.InferenceSession('m').get_inputs()[0].name + 1\n")
    checked = execute(sys.executable, "-m", "mypy", "--python-executable", shutil.which("python"), "typed.py", status=1)
    assert re.findall(r"error: .*\[(.*)\]", checked.stdout) == ["operator"]


def test_pip_installs_the_last_commit_from_git(install):
    check(install("oldest-python", f"git+{ROOT.as_uri()}"))
