"""The CPU backend's tests again, with its kernels generated for NEON and run under qemu-user."""

import shutil
import sys
from pathlib import Path

import pytest
from command_line import BUILD, ROOT, execute
from provide import provide

HERE = Path(__file__).parent


@pytest.fixture(scope="module", autouse=True)
def emulated_machine(tmp_path_factory):
    """Makes programs load a copy of the library, beside which the emulated backend has replaced the real one."""
    folder = tmp_path_factory.mktemp("neon")
    compiler = provide("cross-toolchain") / "bin/aarch64-conda-linux-gnu-gcc"
    execute(compiler, "-O2", "-Wall", "-Werror", "-static", HERE / "guest.c", "-o", folder / "guest")
    for library in BUILD.glob("lib/libupflow.so*"):
        shutil.copy(library, folder, follow_symlinks=False)
    (folder / "upflow").mkdir()
    for name in ("upflow-cpu-compiler", "libupflow_backend_reference.so"):
        (folder / "upflow" / name).symlink_to(BUILD / "lib/upflow" / name)
    shutil.copy(BUILD / "test-bin/libupflow_backend_emulated_neon.so", folder / "upflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(provide("qemu") / "bin"), prepend=":")
        patch.setenv("LD_LIBRARY_PATH", str(folder))
        patch.setenv("UPFLOW_NEON_GUEST", str(folder / "guest"))
        assert "generated neon-dot kernels" in execute(BUILD / "bin/upflow", "devices").stdout
        yield


def test_tuned_kernels_match_the_reference():
    execute(BUILD / "test-bin/cpu_tuned_test", "--gtest_brief=1")


def test_generic_kernels_match_the_reference():
    report = execute(BUILD / "test-bin/cpu_backend_test", "--gtest_filter=*neon*:CpuKernels.*").stdout
    assert "SKIPPED" not in report


def test_byte_kernels_match_the_reference():
    execute(Path(sys.executable), "-m", "pytest", HERE.parent / "test_byte_kernels.py")


@pytest.mark.parametrize("file", ["test_onnx_cases.py", "test_random_graphs.py"])
def test_conformance(file):
    on_cpu = "not reference- and not ascend-"
    execute(Path(sys.executable), "-m", "pytest", ROOT / "tests/conformance" / file, "-k", on_cpu)
