"""Drives the emulator as any CANN program would. Signatures come from functions.tsv, not from our C++ headers."""

import csv
import ctypes as c
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from command_line import BUILD
from ml_dtypes import bfloat16
from numpy.typing import NDArray

Array = NDArray[Any]

ROOTS = BUILD / "lib/upflow/ascend-emu"
with (Path(__file__).parent / "functions.tsv").open() as table:
    FUNCTIONS = {row["name"]: row for row in csv.DictReader(table, delimiter="\t")}

TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
NCHW, ND, NZ, NCDHW, NCL = 0, 2, 29, 30, 47
TYPES = {
    np.dtype(name): code
    for code, name in enumerate(["f4", "f2", "i1", "i4", "u1", "V1", "i2", "u2", "u4", "i8", "u8", "f8", "?"])
}
TYPES[np.dtype(bfloat16)] = 27

COUNTERS = [
    "calls",
    "launches",
    "replays",
    "compiles",
    "syncs",
    "device_allocations",
    "pinned_allocations",
    "bytes_to_device",
    "bytes_to_host",
    "bytes_on_device",
    "violations",
    "peak_device_bytes",
    "live_device_bytes",
    "live_pinned_bytes",
    "live_handles",
]

C_TYPES: dict[str, Any] = {
    "bool": c.c_bool,
    "float": c.c_float,
    "double": c.c_double,
    "int8_t": c.c_int8,
    "uint8_t": c.c_uint8,
    "int64_t": c.c_int64,
    "uint64_t": c.c_uint64,
    "size_t": c.c_size_t,
    "void": None,
    "char*": c.c_char_p,
    **dict.fromkeys(["aclrtStream", "aclrtEvent", "aclrtContext", "aclmdlRI", "aclrtTaskGrp"], c.c_void_p),
}


def parameter_types(parameters: str) -> list[str]:
    """Without names, blanks, or a `const` that does not change the function's type."""
    types = []
    for parameter in [] if parameters.strip() in ("", "void") else parameters.split(","):
        text = re.sub(r"\w+(\[\])?$", lambda match: "*" if match[1] else "", parameter.strip())
        types.append((text if "*" in text else text.removeprefix("const ")).replace(" ", ""))
    return types


def c_type(text: str) -> Any:
    text = text.replace("const", "").replace(" ", "")
    return C_TYPES.get(text, c.c_void_p if "*" in text else c.c_int)


def full_name(operator: str) -> str:
    return "aclStft" if operator == "Stft" else f"aclnn{operator}"


def int64s(values: Sequence[int]) -> Any:
    return (c.c_int64 * len(values))(*values)


def pointers(values: Sequence[int | None]) -> Any:
    return (c.c_void_p * len(values))(*values)


class CannError(Exception):
    def __init__(self, code: int, text: str):
        super().__init__(f"{code}: {text}")


def fails(pattern: str) -> Any:
    return pytest.raises(CannError, match=pattern)


def on_another_thread(function: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


class Tensor:
    def __init__(self, handle: int, address: int, like: Array):
        self.handle, self.address, self.like = handle, address, like


@cache
def libraries(root: str) -> dict[str, c.CDLL]:
    return {path.name: c.CDLL(str(path)) for path in sorted((ROOTS / root / "lib64").glob("*.so"))}


class Cann:
    """Any CANN function is a method, which raises CannError in place of returning a code."""

    def __init__(self, root: str):
        self.libraries = libraries(root)
        self.control = self.libraries["libupflow_emulator_control.so"]
        self.control.upflow_emu_violations.restype = self.control.upflow_emu_failed_call.restype = c.c_char_p
        self.cleanups: list[Callable[[], object]] = []

    def open(self) -> "Cann":
        self.function("aclInit")(None)
        self.control.upflow_emu_reset()
        self.context = self.create("aclrtCreateContext", 0, destroy="aclrtDestroyContext")
        self.stream = self.new_stream()
        return self

    def close(self) -> None:
        self.control.upflow_emu_reset()
        self.aclrtSetCurrentContext(self.context)
        self.function("aclrtSynchronizeDevice")()
        while self.cleanups:
            self.cleanups.pop()()

    def function(self, name: str) -> Any:
        found = next(getattr(library, name) for library in self.libraries.values() if hasattr(library, name))
        found.restype = c_type(FUNCTIONS[name]["return_type"])
        found.argtypes = [c_type(text) for text in parameter_types(FUNCTIONS[name]["parameters"])]
        return found

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            result = self.function(name)(*arguments)
            if FUNCTIONS[name]["return_type"] in ("aclError", "aclnnStatus") and result != 0:
                raise CannError(result, self.function("aclGetRecentErrMsg")().decode())
            return result

        return call

    def counters(self) -> dict[str, int]:
        values = (c.c_uint64 * len(COUNTERS))()
        self.control.upflow_emu_read_counters(values)
        return dict(zip(COUNTERS, values))

    def owned(self, handle: Any, destroy: str) -> Any:
        self.cleanups.append(partial(self.function(destroy), handle))
        return handle

    def create(self, name: str, *arguments: Any, destroy: str) -> Any:
        handle = c.c_void_p()
        getattr(self, name)(c.byref(handle), *arguments)
        return self.owned(handle.value, destroy)

    def new_stream(self) -> Any:
        return self.create("aclrtCreateStream", destroy="aclrtDestroyStream")

    def new_event(self, maker: str = "aclrtCreateEventExWithFlag", flag: int = 1) -> Any:
        return self.create(maker, flag, destroy="aclrtDestroyEvent")

    def malloc(self, size: int) -> Any:
        return self.create("aclrtMalloc", max(size, 1), 0, destroy="aclrtFree")

    def pinned(self, size: int) -> Any:
        return self.create("aclrtMallocHost", size, destroy="aclrtFreeHost")

    def upload(self, array: Array) -> Any:
        address = self.malloc(array.nbytes)
        if array.size:
            self.aclrtMemcpy(address, array.nbytes, array.tobytes(), array.nbytes, TO_DEVICE)
        return address

    def download(self, address: int, like: Array) -> Array:
        array = np.empty(like.shape, like.dtype)
        if array.size:
            self.aclrtMemcpy(array.ctypes.data, array.nbytes, address, array.nbytes, TO_HOST)
        return array

    def read(self, tensor: Tensor) -> Array:
        self.aclrtSynchronizeStream(self.stream)
        return self.download(tensor.address, tensor.like)

    def view(self, address: int, like: Array, **options: Any) -> Tensor:
        """Options: strides, offset, storage and format, which otherwise follows the rank as in torch_npu."""
        storage = options.get("storage", like.shape)
        handle = self.aclCreateTensor(
            int64s(like.shape),
            like.ndim,
            TYPES[like.dtype],
            int64s(options["strides"]) if "strides" in options else None,
            options.get("offset", 0),
            options.get("format", {3: NCL, 4: NCHW, 5: NCDHW}.get(like.ndim, ND)),
            int64s(storage),
            len(storage),
            address,
        )
        return Tensor(self.owned(handle, "aclDestroyTensor"), address, like)

    def tensor(self, array: Array, **options: Any) -> Tensor:
        return self.view(self.upload(array), array, **options)

    def output(self, like: Array) -> Tensor:
        return self.view(self.malloc(like.nbytes), like)

    def argument(self, kind: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.handle
        if value is None or "*" not in kind:
            return value
        if "aclTensorList" in kind:
            members = [self.argument("aclTensor*", member) for member in value]
            return self.owned(self.aclCreateTensorList(pointers(members), len(members)), "aclDestroyTensorList")
        if "aclTensor" in kind:
            return self.tensor(np.asarray(value)).handle
        if "aclScalar" in kind:
            scalar = np.asarray(value)
            return self.owned(self.aclCreateScalar(scalar.ctypes.data, TYPES[scalar.dtype]), "aclDestroyScalar")
        if "aclFloatArray" in kind:
            floats = (c.c_float * len(value))(*value)
            return self.owned(self.aclCreateFloatArray(floats, len(value)), "aclDestroyFloatArray")
        if "aclIntArray" in kind:
            return self.owned(self.aclCreateIntArray(int64s(value), len(value)), "aclDestroyIntArray")
        return value.encode()

    def plan(self, name: str, *values: Any) -> tuple[Any, int]:
        """Phase 1: returns the executor and the size of its workspace."""
        first = f"{full_name(name)}GetWorkspaceSize"
        kinds = parameter_types(FUNCTIONS[first]["parameters"])[:-2]
        size, executor = c.c_uint64(), c.c_void_p()
        arguments = [self.argument(kind, value) for kind, value in zip(kinds, values, strict=True)]
        getattr(self, first)(*arguments, c.byref(size), c.byref(executor))
        return self.owned(executor.value, "aclDestroyAclOpExecutor"), size.value

    def launch(self, name: str, *values: Any, stream: int | None = None) -> None:
        executor, size = self.plan(name, *values)
        workspace = self.malloc(size) if size else None
        getattr(self, full_name(name))(workspace, size, executor, stream or self.stream)


class Const:
    """An input of a compiled operator whose value is fixed at compile time."""

    def __init__(self, values: Any):
        self.array = np.asarray(values)


class Compiled:
    """The descriptors and attributes of one Ascend IR operator."""

    def __init__(self, cann: Cann, name: str, inputs: Sequence[Any], outputs: Sequence[Array], **attributes: Any):
        self.cann, self.name, self.inputs, self.outputs = cann, name.encode(), inputs, outputs
        self.input_descs = pointers([self.describe(value) for value in inputs])
        self.output_descs = pointers([self.describe(value) for value in outputs])
        self.attributes = cann.owned(cann.aclopCreateAttr(), "aclopDestroyAttr")
        for key, value in attributes.items():
            if isinstance(value, list):
                cann.aclopSetAttrListInt(self.attributes, key.encode(), len(value), int64s(value))
            else:
                kind = {bool: "Bool", int: "Int", float: "Float", str: "String"}[type(value)]
                setter = getattr(cann, f"aclopSetAttr{kind}")
                setter(self.attributes, key.encode(), value.encode() if isinstance(value, str) else value)

    def describe(self, value: Any) -> Any:
        array = value.array if isinstance(value, Const) else value
        layout = NCHW if array.ndim == 4 else ND
        desc = self.cann.aclCreateTensorDesc(TYPES[array.dtype], array.ndim, int64s(array.shape), layout)
        if isinstance(value, Const):
            self.cann.aclSetTensorConst(desc, array.tobytes(), array.nbytes)
        return self.cann.owned(desc, "aclDestroyTensorDesc")

    def compile(self) -> "Compiled":
        counts = len(self.inputs), len(self.outputs)
        self.cann.aclopCompile(
            self.name, counts[0], self.input_descs, counts[1], self.output_descs, self.attributes, 0, 0, None
        )
        return self

    def launch(self, stream: int | None) -> list[int]:
        arrays = [value.array if isinstance(value, Const) else value for value in self.inputs]
        addresses = [*map(self.cann.upload, arrays), *(self.cann.malloc(like.nbytes) for like in self.outputs)]
        buffers = [
            self.cann.owned(self.cann.aclCreateDataBuffer(address, array.nbytes), "aclDestroyDataBuffer")
            for address, array in zip(addresses, [*arrays, *self.outputs])
        ]
        count = len(arrays)
        inputs = (count, self.input_descs, pointers(buffers[:count]))
        outputs = (len(self.outputs), self.output_descs, pointers(buffers[count:]))
        self.cann.aclopExecuteV2(self.name, *inputs, *outputs, self.attributes, stream)
        return addresses[count:]

    def run(self) -> list[Array]:
        addresses = self.launch(self.cann.stream)
        self.cann.aclrtSynchronizeStream(self.cann.stream)
        return [self.cann.download(address, like) for address, like in zip(addresses, self.outputs)]
