"""Write the wheels and the archive for one processor into dist/, all from one build."""

import argparse
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
# The last one serves every later Python too.
TAGS = {"3.10": "cp310-cp310", "3.11": "cp311-cp311", "3.12": "cp312-abi3"}
GLIBC_MINOR = int(runpy.run_path(str(ROOT / "third_party/pins.py"))["GLIBC"].removeprefix("2."))


def run(*command: str | Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, check=True, env={**os.environ, "PATH": path})


def write_wheel(machine: str, python: str, build: Path) -> None:
    settings = {
        "build-dir": build,
        "cmake.define.UPFLOW_MACHINE": machine,
        "cmake.define.UPFLOW_PYTHON_VERSIONS": python,
        "wheel.tags": f"{TAGS.get(python, TAGS['3.12'])}-manylinux_2_{GLIBC_MINOR}_{machine}",
    }
    flags = [f"--config-settings={name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        run(
            "python", "-m", "pip", "wheel", "--verbose", "--no-deps", "--no-build-isolation", "-w", folder, *flags, ROOT
        )
        [wheel] = Path(folder).glob("*.whl")
        # It has nothing to copy in, and adds the oldest platform that has all that the binaries need. Its --plat knows
        # only this machine's processor.
        run("auditwheel", "repair", "--wheel-dir", Path(folder, "repaired"), wheel)
        [wheel] = Path(folder).glob("repaired/*.whl")
        if max(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name))) != GLIBC_MINOR:
            sys.exit(f"auditwheel made {wheel.name}, which needs more than glibc 2.{GLIBC_MINOR}")
        DIST.mkdir(exist_ok=True)
        shutil.move(wheel, DIST / wheel.name)


def write_archive(build: Path) -> None:
    run("cpack", "--config", build / "CPackConfig.cmake", "-G", "TGZ")
    for archive in build.glob("upflow-*.tar.gz"):
        shutil.move(archive, DIST / archive.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", choices=["x86_64", "aarch64"])
    parser.add_argument("--only-wheel", metavar="PYTHON_VERSION", help="such as 3.11")
    options = parser.parse_args()
    build = ROOT / f"build-dist-{options.machine}"
    for python in [options.only_wheel] if options.only_wheel else TAGS:
        write_wheel(options.machine, python, build)
    if not options.only_wheel:
        write_archive(build)


if __name__ == "__main__":
    main()
