"""ONNX's own runner on upflow.backend. `make test` takes a sample; UPFLOW_BACKEND_SUITE=all takes every case."""

import os
import re
import unittest
import warnings

import onnx.backend.test
import pytest
from command_line import ROOT

import upflow.backend

# At least one case of each kind of value, since tests/conformance has the operators.
SAMPLE = (
    "relu|cast_FLOAT_to_(BFLOAT16|FLOAT8E5M2|INT4)|cast_INT2_to_FLOAT|string_concat|sequence_model1|identity_opt|loop11"
    "|maxunpool_export_with_output_shape"
)


def cases():
    with warnings.catch_warnings(action="ignore"):  # From computing the expected outputs.
        suite = onnx.backend.test.BackendTest(upflow.backend, __name__)
    pattern = ".*" if os.environ.get("UPFLOW_BACKEND_SUITE") == "all" else SAMPLE
    refused, random, differing = (
        (ROOT / f"tests/conformance/{kind}_cases.txt").read_text().splitlines()
        for kind in ("refused", "random", "differing")
    )
    for group in suite.test_cases.values():
        for name in unittest.TestLoader().getTestCaseNames(group):
            if re.fullmatch(f"test_({pattern})_cpu", name):
                case = name.removesuffix("_cpu")
                marks = [
                    pytest.mark.xfail(case in refused, raises=upflow.UnsupportedError, reason="refused", strict=True),
                    pytest.mark.xfail(case in random, raises=AssertionError, reason="expects NumPy's random numbers"),
                    pytest.mark.xfail(case in differing, raises=AssertionError, reason="as in PyTorch", strict=True),
                ]
                yield pytest.param(group(name), id=case, marks=marks)


@pytest.mark.parametrize("case", list(cases()))
def test_case(case, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_HOME", str(tmp_path))
    case.debug()
