"""What `make dist` builds for AArch64, under qemu-user and on glibc 2.28. This shows no fault of memory ordering."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import shipped
from command_line import DIGITS, ROOT, execute
from installed_wheel import check_models
from provide import provide

BUILD = ROOT / "build-dist-aarch64"


@pytest.fixture(scope="module")
def qemu() -> list[str | Path]:
    """A command that runs an AArch64 program, and the programs that that one starts."""
    [setting] = re.findall("^CMAKE_CROSSCOMPILING_EMULATOR:.*?=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
    *start, program = setting.split(";")
    # That processor has the dot product, as a Kunpeng 920 does.
    return [*start, f"QEMU_EXECVE={program}", "QEMU_CPU=neoverse-n1", program]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("archive")
    shutil.unpack_archive(shipped.archive("aarch64"), folder)
    [prefix] = folder.iterdir()
    return prefix


@pytest.fixture(scope="module")
def package(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("site")
    foreign = ["--platform", f"{shipped.MANYLINUX}_aarch64", "--python-version", "3.14", "--only-binary", ":all:"]
    wheel = shipped.wheel("aarch64", "cp312-abi3")
    execute(sys.executable, "-m", "pip", "install", "--no-compile", *foreign, "--target", folder, wheel)
    return folder / "upflow"


def test_nothing_needs_more_than_manylinux_2_28(unpacked, tmp_path):
    shipped.check_portable(unpacked)
    for tag in ("cp310-cp310", "cp311-cp311", "cp312-abi3"):
        shutil.unpack_archive(shipped.wheel("aarch64", tag), tmp_path / tag, "zip")
        shipped.check_portable(tmp_path / tag / "upflow")


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_the_wheel_runs_the_demos_model_and_minilm(qemu, package, device, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    check_models([*qemu, provide("aarch64-python") / "bin/python"], package, device, tmp_path)


@pytest.mark.parametrize(("processor", "target"), [("cortex-a72", "neon"), ("neoverse-n1", "neon-dot")])
def test_the_processor_chooses_the_kernels(qemu, unpacked, processor, target):
    upflow = [
        *(f"QEMU_CPU={processor}" if str(part).startswith("QEMU_CPU") else part for part in qemu),
        unpacked / "bin/upflow",
    ]
    assert f"generated {target} kernels" in execute(*upflow, "devices").stdout
    execute(*upflow, "test", DIGITS, "--device", "cpu", "--no-fallback")


def test_selftest_passes_from_the_archive_and_the_wheel(qemu, unpacked, package, tmp_path):
    for prefix, device in ((unpacked, "ascend-emu"), (package, "cpu")):
        execute(*qemu, prefix / "bin/upflow", "selftest", "--device", device, "--report", tmp_path / "report.txt")
        assert "aarch64" in (tmp_path / "report.txt").read_text()


@pytest.mark.parametrize("program", ["runtime_systems_test", "scheduler_parts_test"])
def test_the_runtime_systems(qemu, program):
    execute(*qemu, BUILD / "test-bin" / program, "--gtest_brief=1")


def test_the_onnx_cases(qemu, unpacked, tmp_path, monkeypatch):
    wrapper = tmp_path / "bin/upflow"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*qemu, unpacked / "bin/upflow"]))} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("UPFLOW_BUILD_DIR", str(tmp_path))
    execute(sys.executable, "-m", "pytest", ROOT / "tests/conformance/test_onnx_cases.py")
