"""Upflow as a new C or C++ user gets it: outside the checkout, with the build folder gone, and running MiniLM."""

import json
import os
import platform
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import catalog
import pytest
import shipped
from command_line import BUILD, DIGITS, ROOT, execute
from provide import provide

AS_ROOT = ["env"] if os.geteuid() == 0 else ["sudo"]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch) -> Path:
    """A working folder with the host project's sources and libraries, and an empty kernel cache."""
    shutil.copytree(Path(__file__).with_name("host"), tmp_path / "host")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(provide("host-libraries")))
    monkeypatch.setenv("UPFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


@contextmanager
def build_folder_gone():
    hidden = BUILD.rename(BUILD.with_name(BUILD.name + "-hidden"))
    try:
        yield
    finally:
        hidden.rename(BUILD)


def check_host(program: Path) -> None:
    for case, device in ((catalog.case("minilm"), "cpu"), (DIGITS, "ascend-emu")):
        errors = json.loads(execute(program, case, device).stdout)
        assert len(errors) == len(list(case.glob("test_data_set_*")))
        assert max(errors) < 1e-4
    libraries = execute("ldd", program).stdout
    assert all(name in libraries for name in ("libupflow.so.1 ", "libprotobuf.so", "libtbb.so"))


def test_the_archive_runs_minilm_beside_a_hosts_libraries(elsewhere, monkeypatch):
    shutil.unpack_archive(shipped.archive(platform.machine()), "unpacked")
    [folder] = elsewhere.glob("unpacked/*")
    shipped.check_portable(folder)
    assert (folder / "lib/libupflow_onnxruntime.so").exists()
    assert (folder / "lib/triton/upflow/libtriton_upflow.so").exists()
    with build_folder_gone():
        for device in ("cpu", "ascend-emu"):
            execute(folder / "bin/upflow", "selftest", "--device", device)
        execute("cmake", "-S", "host", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={folder}")
        execute("cmake", "--build", "build")
        monkeypatch.setenv("PKG_CONFIG_PATH", str(folder / "lib/pkgconfig"))
        flags = execute("pkg-config", "--cflags", "--libs", "upflow").stdout.split()
        execute("cc", ROOT / "plugin/examples/average.c", *flags, f"-Wl,-rpath,{folder}/lib", "-o", "average")
        execute(elsewhere / "average")
        [llvm] = provide("host-libraries").glob("lib/libLLVM.so.*")
        monkeypatch.setenv("LD_PRELOAD", str(llvm))  # The kernel compiler inherits it.
        check_host(elsewhere / "build/host")


@pytest.fixture(scope="module")
def deb(tmp_path_factory) -> Path:
    if not shutil.which("dpkg"):
        pytest.skip("this system installs no Debian packages")
    folder = tmp_path_factory.mktemp("deb")
    execute("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    [package] = folder.glob("upflow_*.deb")
    return package


def test_the_debian_package_declares_what_it_needs_and_holds(deb):
    depends = {entry.split()[0] for entry in execute("dpkg-deb", "--field", deb, "Depends").stdout.split(",")}
    assert depends == {"libc6", "libgcc-s1"}
    contents = execute("dpkg-deb", "--contents", deb).stdout
    assert "./usr/share/doc/upflow/copyright\n" in contents
    assert {"llvm", "onnx", "protobuf", "re2", "xxhash", "cli11"} <= set(re.findall(r"third-party/(.+)\.txt", contents))
    assert all(" root/root " in line for line in contents.splitlines())


def test_the_debian_package_runs_minilm(deb, elsewhere, monkeypatch):
    # Where Debian's own compiler and pkg-config would look unasked.
    monkeypatch.setenv("CXXFLAGS", "-idirafter /usr/include")
    monkeypatch.setenv("PKG_CONFIG_PATH", "/usr/lib/pkgconfig")
    monkeypatch.setenv("PKG_CONFIG_ALLOW_SYSTEM_LIBS", "1")
    known = execute("dpkg-query", "--show", "--showformat=${db:Status-Status}", "upflow", status=None).stdout
    assert known != "installed", "this test would remove the upflow package that is installed"
    minilm = catalog.case("minilm")
    try:
        execute(*AS_ROOT, "apt-get", "install", "--yes", "-oDPkg::Lock::Timeout=300", deb)
        with build_folder_gone():
            execute("/usr/bin/upflow", "test", minilm, "--device", "cpu", "--no-fallback")
            execute("cmake", "-S", "host", "-B", "build", "-G", "Ninja")
            execute("cmake", "--build", "build")
            check_host(elsewhere / "build/host")
            flags = (execute("pkg-config", "--cflags", "--libs", "upflow").stdout + os.environ["CXXFLAGS"]).split()
            execute("cc", shutil.copy(ROOT / "plugin/examples/average.c", elsewhere), *flags, "-o", "average")
            execute(elsewhere / "average")
    finally:
        execute(*AS_ROOT, "apt-get", "purge", "--yes", "-oDPkg::Lock::Timeout=300", "upflow")
    assert not Path("/usr/lib/upflow").exists()


def test_a_project_that_fetches_upflow_runs_minilm(elsewhere):
    """It builds the last commit from nothing, with no build type."""
    commit = execute("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    execute(
        "cmake",
        "-S",
        "host",
        "-B",
        "build",
        "-G",
        "Ninja",
        f"-DUPFLOW_URL={ROOT.as_uri()}",
        f"-DUPFLOW_COMMIT={commit}",
        f"-DUPFLOW_LLVM_CONFIG={provide('llvm')}/bin/llvm-config",
    )
    subprocess.run(["cmake", "--build", "build", "--parallel", str(len(os.sched_getaffinity(0)))], check=True)
    check_host(elsewhere / "build/host")
    execute("cmake", "--install", "build", "--prefix", "installed")
    shutil.rmtree("build")
    check_host(elsewhere / "installed/bin/host")
    assert [path.name for path in elsewhere.glob("installed/bin/*")] == ["host"]
