"""What another CMake project sees of Upflow. tests/packaging builds such projects from nothing."""

import json
import re
from pathlib import Path

from command_line import ROOT, execute
from provide import provide


def cache_of(build: Path) -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE))


def configure(folder: Path, text: str, *flags: str, status: int = 0):
    (folder / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.25)\nproject(host C CXX)\n{text}\n")
    (folder / "main.cc").write_text("#include <upflow/upflow.hpp>\nint main() { uf::Runtime::Create(); }\n")
    return execute("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *flags, status=status)


def test_embedding_leaves_the_host_alone(tmp_path):
    build = tmp_path / "build"
    configure(tmp_path, "")
    before = cache_of(build)
    configure(
        tmp_path,
        f"""set(BUILD_SHARED_LIBS ON)
        set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "{build}/host-libraries")
        add_subdirectory("{ROOT}" upflow)
        foreach(name IN ITEMS fmt::fmt spdlog::spdlog TBB::tbb CLI11::CLI11 nlohmann_json::nlohmann_json)
          add_library(${{name}} INTERFACE IMPORTED GLOBAL)
        endforeach()
        add_executable(host main.cc)
        target_link_libraries(host PRIVATE upflow::upflow upflow::backend)""",
        f"-DUPFLOW_LLVM_CONFIG={provide('llvm')}/bin/llvm-config",
    )
    after = cache_of(build)
    changed = {name for name in after if name.startswith(("CMAKE_", "CPACK_")) and after[name] != before.get(name)}
    assert changed <= {
        "CMAKE_NUMBER_OF_MAKEFILES",
        "CMAKE_HAVE_LIBC_PTHREAD",
        "CMAKE_HAVE_PTHREADS_CREATE",
        "CMAKE_HAVE_PTHREAD_CREATE",
    }
    assert not [*build.glob("compile_commands.json"), *build.glob("CPack*"), *build.glob("CTest*")]

    commands = {
        entry["output"]: entry["command"] for entry in json.loads(execute("ninja", "-C", build, "-t", "compdb").stdout)
    }
    assert not re.search(
        r"-O2|-W[ae]|-std=|visibility|ccache|-D|third_party", commands["CMakeFiles/host.dir/main.cc.o"]
    )
    assert not re.search(r"mold|tbb|fmt|\.a\b", commands["host"].replace(str(tmp_path), ""))
    assert " -O2 " in commands["upflow/scheduler/CMakeFiles/upflow_scheduler.dir/model.cc.o"]

    for_the_host = execute("ninja", "-C", build, "-t", "commands", "host").stdout
    for needed in ("libupflow_backend_cpu.so", "upflow-cpu-compiler", "ascend-emu/910B4/lib64/libascendcl.so"):
        assert f"-o upflow/lib/upflow/{needed} " in for_the_host
    assert "-o upflow/bin/" not in execute("ninja", "-C", build, "-t", "commands", "all").stdout


def test_a_multi_configuration_generator_is_refused_with_the_remedy(tmp_path):
    done = configure(tmp_path, f'add_subdirectory("{ROOT}" upflow)', "-G", "Ninja Multi-Config", status=1)
    assert "find_package(upflow)" in done.stderr


def test_find_package_finds_an_installation_that_has_moved(installed, tmp_path):
    configure(
        tmp_path,
        """find_package(upflow 99 QUIET)
        if(upflow_FOUND)
          message(FATAL_ERROR "another major version was accepted")
        endif()
        find_package(upflow 0.1 REQUIRED)
        add_executable(host main.cc)
        target_link_libraries(host PRIVATE upflow::upflow upflow::backend)""",
        f"-DCMAKE_PREFIX_PATH={installed}",
    )
    execute("cmake", "--build", tmp_path / "build")
    execute(tmp_path / "build/host")
    assert f"libupflow.so.1 => {installed}/lib/" in execute("ldd", tmp_path / "build/host").stdout
