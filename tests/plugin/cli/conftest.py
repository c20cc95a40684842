import itertools

import onnx
import onnx.parser
import pytest


@pytest.fixture
def write_model(tmp_path):
    """Saves a graph that is written in ONNX's text syntax, and returns the file's path."""
    numbers = itertools.count()

    def write(text: str):
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "org.example" : 1]> g {text}'), path
        )
        return path

    return write


@pytest.fixture
def write_inputs(tmp_path):
    """Saves messages as the input_N.pb files of a new folder, and returns that folder."""
    numbers = itertools.count()

    def write(*messages):
        folder = tmp_path / f"inputs{next(numbers)}"
        folder.mkdir()
        for index, message in enumerate(messages):
            (folder / f"input_{index}.pb").write_bytes(message.SerializeToString())
        return folder

    return write
