"""A file that is no whole model is refused with its cause, and the runtime goes on."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from command_line import DIGITS
from model_cases import X, assert_refused, parse, write_case
from onnx import TensorProto, numpy_helper

WHOLE = (DIGITS / "model.onnx").read_bytes()
SMALL = parse("g (float x) => (y) { y = Relu(x) }")


def written_by(write) -> bytes:
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def checkpoint(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


def without_imports(model) -> bytes:
    return onnx.ModelProto(ir_version=model.ir_version, graph=model.graph).SerializeToString()


FILES = {
    "empty": (b"", "is empty"),
    "cut in a weight": (WHOLE[:5000], "cut short"),
    "cut by one byte": (WHOLE[:-1], "cut short"),
    "cut before the graph": (WHOLE[:2], "cut short"),
    "cut after the graph": (without_imports(SMALL), "cut short"),
    "zeros of an unfinished download": (bytes(len(WHOLE)), "byte 0 starts no field"),
    "line ends converted": (WHOLE.replace(b"\n", b"\r\n"), "damaged"),
    "Git LFS pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
    "HTML": (b"\n<!DOCTYPE html>\n<html></html>", "HTML"),
    "HTML after a byte order mark": ("<html></html>".encode("utf-8-sig"), "HTML"),
    "JSON": (b'{"error": "Invalid username or password."}', "JSON"),
    "plain words": (b"Entry not found", "not an ONNX model"),
    "ONNX's text syntax": (onnx.printer.to_text(SMALL).encode(), "ONNX as text"),
    "protobuf's text syntax": (str(SMALL).encode(), "ONNX as text"),
    "one ONNX tensor": (numpy_helper.from_array(X).SerializeToString(), "holds no graph"),
    "PyTorch checkpoint": (written_by(checkpoint), "zip archive"),
    **{f"pickle {protocol}": (pickle.dumps(X, protocol), "pickle") for protocol in range(2, 6)},
    "gzip": (gzip.compress(WHOLE), "unpack it"),
    "NumPy array": (written_by(lambda file: np.save(file, X)), "NumPy"),
    "safetensors": (b'\x10\0\0\0\0\0\0\0{"__metadata__":{}}', "safetensors"),
    "GGUF": (b"GGUF\3\0\0\0", "GGUF"),
    "Keras": (b"\x89HDF\r\n\x1a\n", "HDF5"),
    "TensorFlow Lite": (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
    "ONNX Runtime's format": (b"\x14\0\0\0ORTM", "ONNX Runtime"),
}


@pytest.mark.parametrize("name", FILES)
def test_another_file_is_named_for_what_it_is(tmp_path, name):
    contents, cause = FILES[name]
    assert_refused(write_case(tmp_path / "case", contents), cause)


@pytest.mark.parametrize(("make", "cause"), [(os.mkdir, "a folder"), (os.mkfifo, "a pipe")])
def test_only_a_regular_file_is_opened(tmp_path, make, cause):
    case = write_case(tmp_path / "case", None)
    make(case / "model.onnx")
    assert_refused(case, cause)


def with_external_weight(**entries) -> onnx.ModelProto:
    model = parse("g () => (w) {}")
    weight = model.graph.initializer.add(
        name="w", data_type=TensorProto.FLOAT, dims=X.shape, data_location=TensorProto.EXTERNAL
    )
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return model


OUTSIDE = "outside the model's folder"
EXTERNAL_DATA = {
    "missing": ({"location": "absent.bin"}, "absent.bin", "cannot find"),
    "nameless": ({}, "names no location"),
    "short": ({"location": "short.bin"}, "short.bin", "too short", "5 bytes", "24 are needed"),
    "offset past the end": ({"location": "w.bin", "offset": 1}, "too short"),
    "offset that wraps": ({"location": "w.bin", "offset": 2**64 - 1}, "too short"),
    "negative offset": ({"location": "w.bin", "offset": -1}, "not a count of bytes"),
    "other length": ({"location": "w.bin", "length": 20}, "20 bytes of data, but its shape needs 24"),
    "a folder": ({"location": "."}, "a folder"),
    "a pipe": ({"location": "pipe"}, "a pipe"),
    "above": ({"location": "../case-sibling/w.bin"}, OUTSIDE),
    "above by a detour": ({"location": "inner/../../case-sibling/w.bin"}, OUTSIDE),
    "absolute": ({"location": "{sibling}/w.bin"}, OUTSIDE),
    "linked file": ({"location": "link.bin"}, OUTSIDE),
    "linked folder": ({"location": "linked/w.bin"}, OUTSIDE),
    "NUL in the name": ({"location": "w.bin\0.txt"}, "external data"),
}


@pytest.mark.parametrize("name", EXTERNAL_DATA)
def test_external_data_must_be_whole_and_in_the_models_folder(tmp_path, name):
    entries, *words = EXTERNAL_DATA[name]
    sibling = tmp_path / "case-sibling"
    model = with_external_weight(**{key: str(value).format(sibling=sibling) for key, value in entries.items()})
    case = write_case(tmp_path / "case", model, ([], [X]))
    sibling.mkdir()
    for folder in (case, sibling):
        (folder / "w.bin").write_bytes(X.tobytes())
    (case / "short.bin").write_bytes(b"12345")
    (case / "link.bin").symlink_to(sibling / "w.bin")
    (case / "linked").symlink_to(sibling)
    os.mkfifo(case / "pipe")
    assert_refused(case, 'initializer "w"', *words)


def test_weights_cannot_multiply_one_piece_of_data(tmp_path):
    size = 1 << 20
    model = with_external_weight(location="w.bin")
    model.graph.initializer[0].dims[:] = [size // 4]
    for number in range(1000):
        copy = model.graph.initializer.add()
        copy.CopyFrom(model.graph.initializer[0])
        copy.name = f"w{number}"
        copy.external_data[0].value = "./" * number + "w.bin"
    case = write_case(tmp_path / "case", model)
    (case / "w.bin").write_bytes(bytes(size))
    assert_refused(case, "repeats its functions or its data")
