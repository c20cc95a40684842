"""A published model under concurrent clients."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command_line import ROOT
from triton_server import batches_of, parameters

import upflow

sys.path.append(str(ROOT / "tests/models"))
import catalog

CLIENTS = 8


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_minilm_gives_concurrent_clients_the_results_of_direct_runs(server, device):
    path = catalog.case("minilm") / "model.onnx"
    name = server.load(
        path, f"{batches_of(CLIENTS // 2)} instance_group {{ count: 2 }} {parameters({'device': device})}"
    )
    direct, peer = upflow.InferenceSession(path, device=device), catalog.open_session(path)
    random = np.random.default_rng(0)
    with ThreadPoolExecutor(CLIENTS) as clients:
        for length in (7, 16, 7):
            ids = random.integers(1000, 30000, (CLIENTS, 1, length))
            masks = np.int64(np.arange(length) < random.integers(3, length + 1, (CLIENTS, 1, 1)))
            feeds = [{"input_ids": i, "attention_mask": m, "token_type_ids": 0 * i} for i, m in zip(ids, masks)]
            for feed, answer in zip(feeds, clients.map(lambda feed: server.infer(name, feed), feeds)):
                served = answer["last_hidden_state"]
                np.testing.assert_allclose(served, direct.run(None, feed)[0], rtol=0, atol=1e-5)
                np.testing.assert_allclose(served, peer.run(None, feed)[0], rtol=0, atol=1e-4)
    assert server.batches(name) == {CLIENTS // 2: 6}
