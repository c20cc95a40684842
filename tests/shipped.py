"""What `make dist` wrote, and what a binary may ask of the systems that it is shipped to."""

import re
from pathlib import Path

from command_line import ROOT, execute
from pins import GLIBC

MANYLINUX = f"manylinux_{GLIBC.replace('.', '_')}"
# Of what that promises, all that we use. The C++ library is not among them: each binary holds its own.
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s)|ld-linux[\w-]*)\.so\.\d+")
NEWEST_SYMBOLS = {"GLIBC": tuple(map(int, GLIBC.split("."))), "GCC": (7, 0, 0)}
LARGEST_PAGE = {"X86-64": 4096, "AArch64": 65536}


def wheel(machine: str, python_tag: str) -> Path:
    [path] = ROOT.glob(f"dist/upflow-*-{python_tag}-*{MANYLINUX}_{machine}.whl")
    return path


def archive(machine: str) -> Path:
    [path] = ROOT.glob(f"dist/upflow-*-linux-{machine}.tar.gz")
    return path


def binaries(folder: Path) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return [path for path in folder.rglob("*") if path.is_file() and is_elf(path)]


def demands(binary: Path) -> list[str]:
    """Why `binary` might not load on another machine, or from another folder."""
    text = execute(
        Path("readelf"), "--wide", "--file-header", "--segments", "--dynamic", "--version-info", binary
    ).stdout
    search_path = [entry for line in re.findall(r"Library r(?:un)?path: \[(.*)\]", text) for entry in line.split(":")]
    found = [f"searches {entry}" for entry in search_path if not entry.startswith("$ORIGIN")]
    beside = [Path(entry.replace("$ORIGIN", str(binary.parent))) for entry in search_path]
    for name in re.findall(r"Shared library: \[(.*)\]", text):
        if not SYSTEM_LIBRARY.fullmatch(name) and not any((folder / name).exists() for folder in beside):
            found.append(f"needs {name}")
    for family, version in re.findall(r"Name: (\w+)_([\w.]+) +Flags", text):
        if family not in NEWEST_SYMBOLS or tuple(map(int, version.split("."))) > NEWEST_SYMBOLS[family]:
            found.append(f"needs {family}_{version}")
    page = LARGEST_PAGE[re.findall(r"Machine: .*?(\S+)\n", text)[0]]
    if any(int(alignment, 16) < page for alignment in re.findall(r"^ +LOAD .* (0x\w+)$", text, re.MULTILINE)):
        found.append(f"needs pages smaller than {page} bytes")
    return found


def check_portable(folder: Path) -> None:
    found = {str(path.relative_to(folder)): demands(path) for path in binaries(folder)}
    assert "lib/libupflow.so.1" in found
    assert {name: reasons for name, reasons in found.items() if reasons} == {}
