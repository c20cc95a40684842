"""upflow.h through ctypes. Constants, structs and signatures are read from the header, so they cannot fall behind."""

import ctypes
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from command_line import BUILD, ROOT
from numpy.typing import NDArray

HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "plugin/include/upflow/upflow.h").read_text(), flags=re.DOTALL)
CONSTANTS = {name: int(value) for name, value in re.findall(r"\bUF_(\w+) = (\d+)", HEADER)}
NUMBERS = {
    "double": ctypes.c_double,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
    "uint32_t": ctypes.c_uint32,
    "uint64_t": ctypes.c_uint64,
}


def parse_declarations(text: str, separator: str) -> dict[str, str]:
    """The type of each name, in order. That of a pointer to a function is "callback"."""
    types = {}
    for declaration in re.sub(r"\w[\w *]*\(\*(\w+)\)\([^)]*\)", r"callback \1", text).split(separator):
        if found := re.fullmatch(r"\s*(.+?) (\w+(?:, \w+)*)\s*", declaration):
            types.update(dict.fromkeys(found[2].split(", "), found[1]))
    return types


def c_type(spelling: str) -> Any:
    return None if spelling == "void" else {**NUMBERS, "const char*": ctypes.c_char_p}.get(spelling, ctypes.c_void_p)


STRUCTS = {
    name: type(name, (ctypes.Structure,), {"_fields_": [(f, c_type(t)) for f, t in parse_declarations(b, ";").items()]})
    for name, b in re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.DOTALL)
}
# The result and the parameters of each function.
FUNCTIONS = {
    name: (result, parse_declarations(parameters, ","))
    for result, name, parameters in re.findall(r"^UF_API (.+?) (uf_\w+)\(([^;]*)\);", HEADER, re.MULTILINE)
}


class Refused(Exception):
    @property
    def code(self) -> int:
        return int(self.args[1])

    def __str__(self) -> str:
        return str(self.args[0])


@functools.cache
def library() -> ctypes.CDLL:
    opened = ctypes.CDLL(str(BUILD / "lib/libupflow.so"))
    for name, (result, parameters) in FUNCTIONS.items():
        opened_function = getattr(opened, name)
        opened_function.restype, opened_function.argtypes = c_type(result), [*map(c_type, parameters.values())]
    return opened


def call(name: str, *arguments: Any) -> Any:
    """Raises the function's error, if it returns one."""
    result = getattr(library(), name)(*arguments)
    if FUNCTIONS[name][0] == "uf_error*" and result:
        refusal = Refused(call("uf_error_message", result).decode(), call("uf_error_code", result))
        call("uf_error_free", result)
        raise refusal
    return result


def create(name: str, *arguments: Any) -> Any:
    """Calls a function whose last parameter receives a handle."""
    handle = ctypes.c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle.value


def struct(name: str, /, **fields: Any) -> Any:
    """A pointer to a new struct with its size set."""
    return ctypes.pointer(STRUCTS[name](struct_size=ctypes.sizeof(STRUCTS[name]), **fields))


def array(element: Any, values: Iterable[Any]) -> Any:
    items = list(values)
    return (element * len(items))(*items)


def open_device(name: str, /, **runtime_options: Any) -> Any:
    runtime = create("uf_runtime_create", struct("uf_runtime_options", **runtime_options))
    try:
        return create("uf_device_open", runtime, name.encode(), None, 0)
    finally:
        call("uf_runtime_release", runtime)


def to_bytes(kind: int, tensor: Any) -> bytes:
    handle = create("uf_tensor_serialize_onnx", kind, b"", tensor)
    address = ctypes.cast(library().uf_bytes_data, ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p))(handle)
    contents = ctypes.string_at(address, call("uf_bytes_size", handle))
    call("uf_bytes_free", handle)
    return contents


def from_bytes(kind: int, contents: bytes) -> Any:
    return create("uf_tensor_parse_onnx", kind, contents, len(contents), None)


def to_tensor(values: Any) -> Any:
    return from_bytes(0, onnx.numpy_helper.from_array(np.asarray(values)).SerializeToString())


def to_numpy(tensor: Any) -> NDArray[Any]:
    return onnx.numpy_helper.to_array(onnx.load_tensor_from_string(to_bytes(0, tensor)))


def model_of(text: str) -> onnx.ModelProto:
    """From a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')


class Model:
    def __init__(self, device: Any, source: str | Path, flags: int = 0) -> None:
        """`source` is a file, or a graph in ONNX's text syntax."""
        self.handle = None
        options = struct("uf_model_options", flags=flags)
        if isinstance(source, Path):
            self.handle = create("uf_model_load", device, bytes(source), options)
        else:
            contents = model_of(source).SerializeToString()
            self.handle = create("uf_model_load_memory", device, contents, len(contents), options)

    def __del__(self) -> None:
        self.release()

    def release(self) -> None:
        call("uf_model_release", self.handle)
        self.handle = None

    def start(self, *inputs: Any, **options: Any) -> Any:
        run = ctypes.c_void_p()
        self._call("uf_model_start", inputs, options, ctypes.byref(run))
        return run.value

    def __call__(self, *inputs: Any, **options: Any) -> NDArray[Any]:
        """Runs the model, and gives its last output."""
        outputs = array(ctypes.c_void_p, [None] * call("uf_model_output_count", self.handle))
        self._call("uf_model_run", inputs, options, outputs, len(outputs))
        result = to_numpy(outputs[-1])
        for output in outputs:
            call("uf_tensor_release", output)
        return result

    def _call(self, name: str, inputs: Iterable[Any], options: dict[str, Any], *rest: Any) -> None:
        tensors = array(ctypes.c_void_p, map(to_tensor, inputs))
        try:
            call(name, self.handle, tensors, len(tensors), struct("uf_run_options", **options), *rest)
        finally:
            for tensor in tensors:
                call("uf_tensor_release", tensor)
