"""UPFLOW_DEVICE, UPFLOW_OPTIONS and UPFLOW_THREADS as the defaults of flags."""

import pytest
from command_line import DIGITS

MODEL = DIGITS / "model.onnx"
RUN = ("run", MODEL, "--inputs", DIGITS / "test_data_set_0")


def chosen(upflow, *flags):
    report = upflow.json("inspect", MODEL, *flags)
    return report["kernel_graphs"][0]["device"], report["threads"]


def test_a_flag_takes_the_place_of_its_variable(upflow, monkeypatch):
    monkeypatch.setenv("UPFLOW_DEVICE", " reference ")
    monkeypatch.setenv("UPFLOW_THREADS", "3")
    assert chosen(upflow) == chosen(upflow, "--device", "auto") == ("reference", 3)
    assert chosen(upflow, "--device", "cpu", "--threads", 1) == ("cpu", 1)


def test_the_options_are_for_the_device_that_no_flag_names(upflow, monkeypatch):
    exact, half = (upflow.json(*RUN, "--device", "ascend-emu", "--option", f"precision={p}") for p in ("exact", "fp16"))
    monkeypatch.setenv("UPFLOW_DEVICE", "ascend-emu")
    monkeypatch.setenv("UPFLOW_OPTIONS", "path=prebuilt, precision = fp16,")
    assert upflow.json(*RUN) == half != exact
    assert upflow.json(*RUN, "--option", "precision=exact") == upflow.json(*RUN, "--device", "ascend-emu") == exact


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("UPFLOW_DEVICE", "abacus"),
        ("UPFLOW_OPTIONS", "fp16"),
        ("UPFLOW_OPTIONS", "colour=red"),
        ("UPFLOW_THREADS", "-1"),
        ("UPFLOW_THREADS", "2x"),
        ("UPFLOW_THREADS", "5000"),
    ],
)
def test_a_wrong_one_is_named_where_it_counts(upflow, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    message = upflow.refusal(*RUN)
    assert variable in message and value in message
    upflow("cache")
    upflow(*RUN, "--device", "reference", "--threads", 0)
