#!/usr/bin/env python3
"""Record the two C ABIs as baselines for libabigail. test_abi.py compares the headers with them.

libabigail reads debug information, which a release build lacks. So it is shown a stand-in, compiled from the header
alone, that defines each function and each constant. test_abi.py checks that the real libraries export the same.
"""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
HEADERS = {
    "upflow": HERE.parents[1] / "plugin/include/upflow/upflow.h",
    "backend": HERE.parents[1] / "backends/include/upflow/backend.h",
}


def major_of(header: str) -> int:
    return int(re.findall(r"#define UFB?_ABI_MAJOR (\d+)", header)[0])


def baseline_of(name: str, header: str) -> Path:
    return HERE / f"{name}-{major_of(header)}.abi"


def stand_in(header: str) -> str:
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    prototypes = re.findall(r"^(?:UF_API|UFB_EXPORT) ([^;]+);", code, re.MULTILINE)
    constants = re.findall(r"\bUFB?_\w+(?= *[=,}\n])", " ".join(re.findall(r"enum[^{;]*({.*?})", code, re.DOTALL)))
    definitions = [f"{prototype} {{ __builtin_trap(); }}" for prototype in prototypes]
    # Nothing has the type of the header's anonymous enums, so each constant gets a variable that does.
    definitions += [
        f"enum {name}_type {{ {name}_value = {name} }} {name}_constant;" for name in dict.fromkeys(constants)
    ]
    return "\n".join([header, *definitions, ""])


@cache
def describe(header: str) -> str:
    """The header's ABI in libabigail's XML, which names nothing of this machine."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "abi.c").write_text(stand_in(header))
        subprocess.run(
            ["cc", "-g", "-w", "-shared", "-fPIC", "-nostdlib", "abi.c", "-o", "abi.so"], cwd=folder, check=True
        )
        flags = ["--no-architecture", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--short-locs"]
        flags += ["--no-parameter-names", "--type-id-style", "hash"]
        return subprocess.check_output(["abidw", *flags, "abi.so"], cwd=folder, text=True)


def structs_of(abi: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {struct.attrib["name"]: struct for struct in abi.iter("class-decl") if "size-in-bits" in struct.attrib}


def hide_appended_fields(old: ElementTree.Element, new: ElementTree.Element) -> None:
    """Cuts each struct that opens with `struct_size` back to its old size, as an older reader does.

    libabigail's own rule for appended fields also hides other changes to the same struct. And a field in the old
    padding must stay visible: `struct_size` would not reveal it.
    """
    before = structs_of(old)
    for name, struct in structs_of(new).items():
        if name not in before or struct.find("data-member[1]/var-decl[@name='struct_size']") is None:
            continue
        size = min(int(before[name].attrib["size-in-bits"]), int(struct.attrib["size-in-bits"]))
        struct.set("size-in-bits", str(size))
        for member in struct.findall("data-member"):
            if int(member.attrib["layout-offset-in-bits"]) >= size:
                struct.remove(member)


def breaks(baseline: Path, header: str) -> str:
    """libabigail's report of what the header removes or changes, or "" if it only adds."""
    current = ElementTree.fromstring(describe(header))
    hide_appended_fields(ElementTree.parse(baseline).getroot(), current)
    with tempfile.NamedTemporaryFile("w", suffix=".abi") as file:
        file.write(ElementTree.tostring(current, encoding="unicode"))
        file.flush()
        # Its "harmless" changes include renamed fields, which is also how two swapped ones of one type look.
        command = ["abidiff", "--no-added-syms", "--harmless", "--no-default-suppression", str(baseline), file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode & 3:  # Its own failures; higher bits tell of changes.
        raise RuntimeError(f"abidiff failed: {done.stdout}{done.stderr}")
    return done.stdout if done.returncode else ""


if __name__ == "__main__":
    for abi_name, path in HEADERS.items():
        baseline_of(abi_name, path.read_text()).write_text(describe(path.read_text()))
