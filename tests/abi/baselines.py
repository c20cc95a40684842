#!/usr/bin/env python3
"""Record the two C ABIs as baselines: each function's type, each constant, and each struct's layout.

test_abi.py compares the headers with them, and checks that the libraries export what the headers declare.
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import cffi

HERE = Path(__file__).resolve().parent
HEADERS = {
    "upflow": HERE.parents[1] / "plugin/include/upflow/upflow.h",
    "backend": HERE.parents[1] / "backends/include/upflow/backend.h",
}
PROTOTYPE = re.compile(r"^(?:UF_API|UFB_EXPORT) ([^;(]*?)(\w+)\(", re.MULTILINE)

# Keys such as "function uf_run_cancel" and "field uf_run_options.flags".
Abi = dict[str, Any]


def major_of(header: str) -> int:
    return int(re.findall(r"#define UFB?_ABI_MAJOR (\d+)", header)[0])


def baseline_of(name: str, header: str) -> Path:
    return HERE / f"{name}-{major_of(header)}.json"


@cache
def describe(header: str) -> Abi:
    code = re.sub(r"^#ifdef __cplusplus\n.*?^#endif$|^#[^\n]*", "", header, flags=re.DOTALL | re.MULTILINE)
    functions = [name for _, name in PROTOTYPE.findall(code)]
    ffi = cffi.FFI()
    ffi.cdef(PROTOTYPE.sub(r"typedef \1(*\2)(", code))  # So that their types can be asked for without a library.
    constants = ffi.dlopen(None)
    abi: Abi = {f"constant {name}": getattr(constants, name) for name in dir(constants)}
    abi |= {f"function {name}": ffi.typeof(name).cname for name in functions}
    for name in ffi.list_types()[0]:
        if (struct := ffi.typeof(name)).kind in ("struct", "union") and struct.fields:
            abi[f"size {name}"] = ffi.sizeof(struct)
            for field, place in struct.fields:
                abi[f"field {name}.{field}"] = {"offset": place.offset, "type": place.type.cname}
    return abi


def breaks(old: Abi, new: Abi) -> list[str]:
    """What `new` removes or changes. Only a struct that opens with `struct_size` may grow, past its old size."""
    found = []
    for key, was in old.items():
        kind, name = key.split()
        now = new.get(key)
        grew = kind == "size" and f"field {name}.struct_size" in old and (now or 0) > was
        if now != was and not grew:
            found.append(f"{key} was {was}, and is {now}")
    for key in new.keys() - old.keys():
        kind, name = key.split()
        # Even in the old padding, where `struct_size` would not reveal it.
        if kind == "field" and new[key]["offset"] < old.get(f"size {name.partition('.')[0]}", 0):
            found.append(f"{key} lies within the struct's old size")
    return found


if __name__ == "__main__":
    for abi_name, path in HEADERS.items():
        entries = [
            f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(describe(path.read_text()).items())
        ]
        baseline_of(abi_name, path.read_text()).write_text("{\n" + ",\n".join(entries) + "\n}\n")
