"""Inputs whose files have another element type than the model."""

import shutil

import numpy as np
import pytest
from command_line import DIGITS
from onnx import numpy_helper

REFERENCE = ("--device", "reference")


@pytest.fixture
def command(write_model, tmp_path):
    """Passes an array through a model that takes `element`."""

    def words(element, array):
        np.save(tmp_path / "x.npy", array)
        model = write_model(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}")
        return "run", model, "--input", f"x={tmp_path}/x.npy", *REFERENCE

    return words


@pytest.mark.parametrize(
    ("element", "array", "expected"),
    [
        ("float", [0.1, -3e38, 1e-60], np.float32([0.1, -3e38, 0]).tolist()),
        ("float", [np.nan, np.inf], [None, None]),
        ("float", [2**24 + 1], [2**24]),
        ("float", np.zeros(0), []),
        ("float16", [65519.0], [65504]),
        ("bfloat16", np.float32([1.001]), [1]),
        ("int64", np.int32([-5]), [-5]),
        ("uint64", [2**63 - 1], [2**63 - 1]),
        ("uint8", [255.0], [255]),
        ("int64", [True, False], [1, 0]),
        ("bool", [0, 1], [0, 1]),
        ("complex64", [0.1 + 2j], [[float(np.float32(0.1)), 2]]),
        ("complex128", [3], [[3, 0]]),
    ],
)
def test_values_that_at_most_round_are_converted(upflow, command, element, array, expected):
    assert upflow.json(*command(element, array))[0][0]["value"]["elements"] == expected


@pytest.mark.parametrize(
    ("element", "array", "words"),
    [
        ("float", [0, 1e39], "element 1 is 1e+39, which float32 cannot hold"),
        ("float16", [70000], "element 0 is 70000, which float16 cannot hold"),
        ("float8e4m3fn", [1000.0], "element 0 is 1000"),
        ("float4e2m1", [0.25, 0.75, 1.25, 2.5, 5, 7, 8], "element 6 is 8"),
        ("int64", [-(2.0**63), 2.0**63], "element 1 is 9.223372036854776e+18"),
        ("uint64", [2.0**63, 2.0**64], "element 1 is 1.8446744073709552e+19"),
        ("int64", [1.5], "element 0 is 1.5, which int64 cannot hold"),
        ("int64", [np.nan], "element 0 is nan"),
        ("int32", [0, 2**31], "element 1 is 2147483648"),
        ("uint8", [-1], "element 0 is -1"),
        ("bool", [2], "element 0 is 2"),
        ("complex64", [0, 1e39j], "element 1 is 1e+39"),
        ("float", [1j], "complex128 cannot be converted to float32"),
    ],
)
def test_a_value_that_would_change_is_refused_by_name(upflow, command, element, array, words):
    assert f'input "x": {words}' in upflow.refusal(*command(element, array))


def test_it_is_noted_unless_the_type_is_the_models(upflow, command):
    assert 'converted input "x" from float64 to float32' in upflow(*command("float", np.ones(1))).stderr
    assert not upflow(*command("float", np.ones(1, np.float32))).stderr


def test_the_items_of_a_sequence_are_converted(upflow, write_model, write_inputs):
    model = write_model("(seq(float[n]) x) => (y) { y = ConcatFromSequence<axis = 0>(x) }")
    inputs = write_inputs(numpy_helper.from_list([np.ones(1), np.zeros(2)], "x"))
    assert upflow.json("run", model, "--inputs", inputs, *REFERENCE)[0][0]["value"]["elements"] == [1, 0, 0]


def test_a_test_case_must_have_the_models_types(upflow, tmp_path):
    case = shutil.copytree(DIGITS, tmp_path / "case")
    (case / "test_data_set_0/input_0.pb").write_bytes(
        numpy_helper.from_array(np.zeros((1, 1, 8, 8))).SerializeToString()
    )
    [verdict] = upflow.json("test", case, *REFERENCE, status=1)
    assert verdict["status"] == "refused" and "float64" in verdict["detail"]
