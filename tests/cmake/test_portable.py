"""An installation needs no more than the oldest system has, and takes nothing from a host's own libraries."""

import platform

import pytest
from command_line import BUILD, DIGITS, ROOT, execute
from provide import provide
from shipped import check_portable, demands

pytestmark = pytest.mark.skipif(
    "UPFLOW_OWN_TOOLCHAIN" not in (BUILD / "CMakeCache.txt").read_text(), reason="the build has a packager's compiler"
)


def test_no_binary_needs_more_than_manylinux_2_28(installed):
    check_portable(installed)


def test_an_ordinary_program_would_not_pass(tmp_path):
    (tmp_path / "main.cc").write_text('#include <iostream>\nint main() { std::cout << "hello"; }\n')
    execute("c++", tmp_path / "main.cc", "-Wl,-rpath,/opt/lib", "-o", tmp_path / "main")
    assert {"needs GLIBCXX_3.4.32", "searches /opt/lib"} <= set(demands(tmp_path / "main"))


@pytest.mark.parametrize(
    "name", ["libupflow.so.1", *(f"upflow/libupflow_backend_{kind}.so" for kind in ("cpu", "reference", "ascend"))]
)
def test_a_hosts_libraries_can_supply_nothing_but_libc(installed, name):
    wanted = execute(
        "nm", "--dynamic", "--undefined-only", "--format=just-symbols", installed / "lib" / name
    ).stdout.split()
    optional = ("_ITM_", "_ZGTt", "__gmon_start__")  # The compiler's start-up code and libstdc++ name these.
    assert [each for each in wanted if "@G" not in each and not each.startswith(optional)] == []


def test_a_c_program_runs_on_the_oldest_c_library(installed, tmp_path):
    flags = [f"-I{installed}/include", f"-L{installed}/lib", f"-Wl,-rpath,{installed}/lib", "-lupflow"]
    execute("cc", ROOT / "plugin/examples/average.c", *flags, "-o", tmp_path / "average")
    old = provide("toolchain") / f"{platform.machine()}-conda-linux-gnu/sysroot/lib64"
    [loader] = old.glob("ld-linux*.so.?")
    execute(loader, "--library-path", old, tmp_path / "average")
    libgcc = provide("toolchain") / "lib"
    execute(
        loader, "--library-path", f"{old}:{libgcc}", installed / "bin/upflow", "test", DIGITS, "--device", "ascend-emu"
    )
