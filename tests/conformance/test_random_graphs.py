import pytest
from random_graphs import find_differences, write_graph


@pytest.mark.parametrize(("device", "seeds"), [("cpu", range(60)), ("reference", range(60, 260))])
def test_optimised_graphs_agree_with_the_plain_reference(upflow, device, seeds):
    assert not find_differences(upflow.path, ["--device", device, "--poison-memory"], None, seeds)


def test_a_seed_fixes_the_graph(tmp_path):
    for name in "ab":
        write_graph(7, tmp_path / name)
    assert (tmp_path / "a/model.onnx").read_bytes() == (tmp_path / "b/model.onnx").read_bytes()
