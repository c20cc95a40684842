"""NULL for each pointer of each function in upflow.h. A new function is tried without a word about it here, unless it
has a new kind of parameter: then this fails until valid_arguments() can make one."""

import ctypes
from ctypes import byref, c_int64, c_uint32, c_void_p
from itertools import pairwise

import numpy as np
import onnx
import pytest
from c_abi import (
    CONSTANTS,
    FUNCTIONS,
    HEADER,
    NUMBERS,
    STRUCTS,
    Model,
    Refused,
    array,
    call,
    create,
    library,
    model_of,
    struct,
    to_tensor,
)
from numpy.testing import assert_array_equal

# Where the header gives NULL a meaning. Everywhere else, a function that can return an error must.
MAY_BE_NULL = {
    "options",
    "out_name",
    "out_task",
    "release",
    "user_data",
    "uf_device_open name",
    "uf_model_outline runtime",
    "uf_tensor_create device",
    "uf_tensor_from_dlpack device",
    "uf_tensor_serialize_onnx name",
    "uf_tensor_set_user_data key",
    "uf_tensor_set_user_data value",
}
X = np.array([-1, 2], np.float32)
MODEL = model_of("(float[2] x) => (y) { y = Neg(x) }").SerializeToString()
FUNCTION = ctypes.create_string_buffer(
    onnx.parser.parse_function('<domain: "my", opset_import: ["": 20]> F (x) => (y) { y = Neg(x) }').SerializeToString()
)
DO_NOTHING = ctypes.CFUNCTYPE(c_void_p, c_void_p)(lambda _: None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("null")
    (made / "model.onnx").write_bytes(MODEL)
    return made


def valid_arguments(function, folder, runtime, device):
    """Arguments with which `function` succeeds, by name."""
    contents = {
        "uf_model_load_memory": MODEL,
        "uf_tensor_parse_onnx": onnx.numpy_helper.from_array(X).SerializeToString(),
    }.get(function, X.tobytes())

    def make(name, spelling):
        if spelling.endswith("**") and name.startswith("out_"):
            return array(c_void_p, [None])
        kind = spelling.removeprefix("const ").removesuffix("*")
        for key in (name, kind):
            if key in makers:
                return makers[key]()
        return struct(kind)

    def tensors():
        return array(c_void_p, [to_tensor(X)])

    def handle(kind):
        return makers[kind]()

    profiled = struct("uf_run_options", flags=CONSTANTS["RUN_PROFILE"])
    makers = {
        # By name.
        **dict.fromkeys(["index", "kind", "layout", "offset"], int),
        **dict.fromkeys(["capacity", "code", "count", "input_count", "output_count", "rank"], lambda: 1),
        **dict.fromkeys(["data", "key", "user_data", "value"], lambda: ctypes.create_string_buffer(contents)),
        "dims": lambda: array(c_int64, [2]),
        "dtype": lambda: CONSTANTS["FLOAT32"],
        "message": lambda: b"words",
        "name": lambda: b"cpu",
        "option_count": lambda: 1,
        "out_path": lambda: bytes(folder / "model.upflow"),
        "path": lambda: bytes(folder / "model.onnx"),
        "sequence": lambda: create("uf_sequence_create", CONSTANTS["FLOAT32"], tensors(), 1),
        "size": lambda: len(contents),
        "strides": lambda: array(c_int64, [1]),
        # By type.
        "callback": lambda: DO_NOTHING,
        "struct DLManagedTensorVersioned": lambda: create("uf_tensor_to_dlpack", to_tensor(X)),
        "uf_bytes": lambda: create("uf_model_describe", handle("uf_model")),
        "uf_custom_op": lambda: create("uf_custom_op_create", handle("uf_custom_op_spec")),
        "uf_custom_op_spec": lambda: struct(
            "uf_custom_op_spec",
            domain=b"my",
            name=b"Flip",
            function=ctypes.addressof(FUNCTION),
            function_size=len(FUNCTION.raw) - 1,
        ),
        "uf_device": lambda: create("uf_device_open", runtime, b"reference", None, 0),
        "uf_error": lambda: library().uf_error_create(1, b"words"),
        "uf_model": lambda: create("uf_model_load_memory", device, MODEL, len(MODEL), None),
        "uf_op": lambda: create("uf_op_create", device, handle("uf_op_spec")),
        "uf_op_spec": lambda: struct("uf_op_spec", name=b"Neg"),
        "uf_option": lambda: array(ctypes.c_char_p, [b"compile_timeout", b"60"]),
        "uf_queue": lambda: create("uf_queue_create", device, 0),
        "uf_release_fn": lambda: ctypes.cast(library().uf_dtype_size, c_void_p),
        "uf_run": lambda: create("uf_model_start", handle("uf_model"), tensors(), 1, profiled),
        "uf_runtime": lambda: create("uf_runtime_create", struct("uf_runtime_options", cache_dir=bytes(folder / "c"))),
        "uf_task": lambda: create("uf_queue_call", handle("uf_queue"), handle("callback"), None),
        "uf_tensor": lambda: to_tensor(X),
        "uf_tensor* const": tensors,
        "uint32_t": lambda: byref(c_uint32()),
    }
    return {name: make(name, spelling) for name, spelling in FUNCTIONS[function][1].items()}


@pytest.fixture(scope="module")
def host():
    runtime = create("uf_runtime_create", None)
    return runtime, create("uf_device_open", runtime, b"reference", None, 0)


def test_every_function_of_the_header_is_found():
    assert len(FUNCTIONS) == HEADER.count("\nUF_API ")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_null_for_each_argument(function, folder, host):
    result, parameters = FUNCTIONS[function]
    pointers = [name for name, spelling in parameters.items() if spelling not in NUMBERS]
    for nulls in [[], *([name] for name in pointers), pointers]:
        arguments = valid_arguments(function, folder, *host) | dict.fromkeys(nulls)
        allowed = all({name, f"{function} {name}"} & MAY_BE_NULL for name in nulls)
        allowed &= not (function == "uf_device_open" and "options" in nulls)  # Their count is 1.
        if result != "uf_error*" or function == "uf_error_create":
            getattr(library(), function)(*arguments.values())
        elif allowed:
            call(function, *arguments.values())
        else:
            outputs = [value for name, value in arguments.items() if value and parameters[name].endswith("**")]
            for output in outputs:
                output[0] = 1
            with pytest.raises(Refused) as refusal:
                call(function, *arguments.values())
            assert refusal.value.code == CONSTANTS["INVALID_ARGUMENT"], nulls
            assert not any(output[0] for output in outputs), nulls
    assert_array_equal(Model(host[1], folder / "model.onnx")(X), -X)


def counted_arrays():
    """Each struct field that is followed by its count, such as `placements`."""
    for name, layout in STRUCTS.items():
        fields = [field for field, _ in layout._fields_]
        for items, count in pairwise(fields):
            if count == f"{items[:-1]}_count":
                yield name, items, count


@pytest.mark.parametrize(("name", "items", "count"), list(counted_arrays()))
@pytest.mark.parametrize("has_array", [False, True], ids=["no array", "an element of zeros"])
def test_null_inside_a_struct(folder, host, name, items, count, has_array):
    zeros = ctypes.create_string_buffer(64)
    for function, (_, parameters) in FUNCTIONS.items():
        for parameter in [key for key, spelling in parameters.items() if spelling == f"const {name}*"]:
            arguments = valid_arguments(function, folder, *host)
            setattr(arguments[parameter].contents, items, ctypes.addressof(zeros) if has_array else None)
            setattr(arguments[parameter].contents, count, 1)
            with pytest.raises(Refused, match="NULL"):
                call(function, *arguments.values())


@pytest.mark.parametrize(
    ("function", "parameter"),
    [
        (f, name)
        for f, (_, types) in FUNCTIONS.items()
        for name, spelling in types.items()
        if spelling == "uf_tensor* const*"
    ],
)
def test_null_inside_an_array_of_tensors(folder, host, function, parameter):
    """An absent input is a failure of the run or the task, which may come later."""
    arguments = valid_arguments(function, folder, *host) | {parameter: array(c_void_p, [None])}
    with pytest.raises(Refused) as refusal:
        call(function, *arguments.values())
        for name, wait in (("out_run", "uf_run_wait"), ("out_task", "uf_task_wait")):
            if name in arguments:
                call(wait, arguments[name][0])
    assert refusal.value.code == CONSTANTS["INVALID_ARGUMENT"]
