"""Every backend is compared with the reference. Here the reference is, on the cases that name a peer."""

import numpy as np
import onnx
import pytest
from command_line import BUILD, execute
from one_node import assert_same, run_onnxruntime
from onnx.reference import ReferenceEvaluator

import upflow

PEERS = {
    "onnxruntime": lambda model: run_onnxruntime(model, {}),
    "onnx": lambda model: ReferenceEvaluator(model).run(None, {}),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    execute(BUILD / "test-bin/export_cases", folder)
    assert {each.name for each in folder.iterdir()} == set(PEERS)
    return folder


@pytest.mark.parametrize("peer", PEERS)
def test_the_reference_agrees_with_the_peer(exported, peer):
    faults = []
    for path in exported.glob(f"{peer}/*.onnx"):
        try:
            found = upflow.InferenceSession(path, device="reference", optimize=False).run(None, {})
            assert_same(found, [np.asarray(each) for each in PEERS[peer](onnx.load(path))])
        except Exception as error:
            faults.append(f"{path.with_suffix('.txt').read_text()}\n{error}")
    assert not faults, "\n\n".join(faults)
