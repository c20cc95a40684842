"""Upflow as a new Python user gets it: from the last commit, in a fresh environment, with the build folder gone."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from command_line import DIGITS, ROOT, execute
from models import catalog

# What the manylinux standards let a wheel expect of a system.
SYSTEM_LIBRARIES = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)|ld-linux[\w-]*)\.so\.\d+")

MINILM = """
import json, pathlib, sys
import numpy as np, onnxruntime, upflow

random = np.random.default_rng(0)
sessions = [each.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"]) for each in (upflow, onnxruntime)]
errors = []
for shape in [(1, 5), (3, 40)]:
    feed = {"input_ids": random.integers(30000, size=shape), "attention_mask": np.ones(shape, np.int64)}
    feed["token_type_ids"] = np.zeros(shape, np.int64)
    ours, theirs = (session.run(None, feed)[0] for session in sessions)
    errors.append(float(abs(ours - theirs).max() / abs(theirs).max()))
upflow.Device("ascend-emu")
files = {line.split()[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines() if "/" in line}
print(json.dumps({"errors": errors, "built": sessions[0].build_stats().kernels_built, "files": sorted(files)}))
"""


@pytest.fixture(scope="module", autouse=True)
def without_the_build_tree():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH")
        yield


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, without_the_build_tree) -> Path:
    folder = tmp_path_factory.mktemp("wheel")
    execute("git", "clone", ROOT, folder / "checkout")
    execute(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, folder / "checkout")
    shutil.rmtree(folder / "checkout")
    [path] = folder.glob("upflow-*.whl")
    return path


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a new environment the one on PATH, and returns the folder of the package that it installs there."""

    def install(requirement: object) -> Path:
        execute(sys.executable, "-m", "venv", tmp_path / "venv")
        monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
        monkeypatch.setenv("UPFLOW_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        pins = ROOT / "tools/requirements/test.txt"
        execute("pip", "install", "--no-compile", "--constraint", pins, requirement, "onnxruntime")
        [package] = tmp_path.glob("venv/lib/*/site-packages/upflow")
        return package

    return install


def check_minilm(package: Path) -> None:
    minilm = catalog.case("minilm")
    report = json.loads(execute("python", "-c", MINILM, minilm / "model.onnx").stdout)
    assert max(report["errors"]) < 1e-4
    assert report["built"] > 0
    ours = [Path(name) for name in report["files"] if re.search("lib(upflow|tbb|spdlog|fmt|re2)", name)]
    assert len(ours) > 5
    assert [path for path in ours if not path.is_relative_to(package)] == []
    assert Path(shutil.which("upflow")).is_relative_to(package.parents[3])
    execute("upflow", "test", minilm, "--device", "cpu", "--no-fallback")
    execute("upflow", "test", DIGITS, "--device", "ascend-emu", "--no-fallback")


def test_the_wheel_runs_minilm_and_is_complete(wheel, install):
    package = install(wheel)
    check_minilm(package)
    execute("upflow", "selftest", "--device", "cpu")
    execute("upflow", "run", "absent.onnx", status=1)
    assert "pip install 'upflow[ray]'" in execute("python", "-c", "import upflow.ray", status=1).stderr

    binaries = [path for path in package.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
    assert len(binaries) > 20
    for binary in binaries:
        for name, found in re.findall(r"(\S+) => (\S+)", execute("ldd", binary).stdout):
            assert SYSTEM_LIBRARIES.fullmatch(name) or Path(found).is_relative_to(package), f"{binary} needs {name}"
    notices = {path.stem for path in package.glob("share/doc/upflow/third-party/*")}
    assert {"fmt", "llvm", "nanobind", "onetbb", "onnx", "protobuf", "re2", "spdlog", "zstd"} <= notices

    Path("typed.py").write_text("import upflow\n\nupflow.InferenceSession('m').get_inputs()[0].name + 1\n")
    checked = execute(sys.executable, "-m", "mypy", "--python-executable", shutil.which("python"), "typed.py", status=1)
    assert re.findall(r"error: .*\[(.*)\]", checked.stdout) == ["operator"]


def test_pip_installs_from_git_and_runs_minilm(install):
    check_minilm(install(f"git+{ROOT.as_uri()}"))
