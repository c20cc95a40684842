#!/usr/bin/env python3
"""MiniLM's throughput through Triton, for 8 clients with dynamic batching, against direct runs of the same batches.

The server's statistics say which batches it formed. The clients share the machine with it, so they send prepared bytes.
"""

import argparse
import http.client
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent), str(HERE.parent / "models")]

import catalog  # noqa: E402
import numpy as np  # noqa: E402
from command_line import BUILD  # noqa: E402
from triton_server import HOST, Arrays, Server, parameters, serve  # noqa: E402

sys.path.insert(0, str(BUILD / "python"))
import upflow  # noqa: E402

CLIENTS = 8
TARGET = 0.85
TOKENS_PER_CLIENT = 1280  # In each round.
CONFIG = f"max_batch_size: {CLIENTS} dynamic_batching {{}} {parameters({'device': 'cpu'})}"


def feed(rows: int, tokens: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1000, 30000, (rows, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def served_seconds(server: Server, name: str, tokens: int) -> tuple[float, Counter[int]]:
    """Also returns the batches that the server formed."""
    arrays = feed(1, tokens)
    inputs = [
        {"name": key, "datatype": "INT64", "shape": array.shape, "parameters": {"binary_data_size": array.nbytes}}
        for key, array in arrays.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = head + b"".join(array.tobytes() for array in arrays.values())

    def client(_: int) -> None:
        connection = http.client.HTTPConnection(HOST, server.http_port)
        for _ in range(max(TOKENS_PER_CLIENT // tokens, 1)):
            connection.request("POST", f"/v2/models/{name}/infer", body, {"Inference-Header-Content-Length": len(head)})
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(answer)
        connection.close()

    before = Counter(server.batches(name))
    with ThreadPoolExecutor(CLIENTS) as clients:
        start = time.perf_counter()
        list(clients.map(client, range(CLIENTS)))
        seconds = time.perf_counter() - start
    return seconds, Counter(server.batches(name)) - before


def direct_seconds(session: upflow.InferenceSession, batches: Counter[int], tokens: int) -> float:
    feeds = {rows: feed(rows, tokens) for rows in batches}
    start = time.perf_counter()
    for rows in batches.elements():
        session.run(None, feeds[rows])
    return time.perf_counter() - start


def race(server: Server, name: str, session: upflow.InferenceSession, tokens: int, count: int) -> bool:
    """Medians of `count` rounds, after one that warms both sides."""
    rounds = []
    for _ in range(1 + count):
        served, batches = served_seconds(server, name, tokens)
        direct = direct_seconds(session, batches, tokens)
        requests = sum(batches.elements())
        rounds.append((requests / direct, requests / served, direct / served, requests / batches.total()))
    direct_rate, served_rate, ratio, rows = map(statistics.median, zip(*rounds[1:]))
    print(
        f"MiniLM, {tokens} tokens, {rows:.1f} requests a batch: direct {direct_rate:.0f} a second, through "
        f"Triton {served_rate:.0f}: {ratio:.2f}x (target {TARGET}{'' if ratio >= TARGET else ', MISSED'})",
        flush=True,
    )
    return ratio >= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[16, 128], help="in each request")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    model = catalog.case("minilm") / "model.onnx"
    session = upflow.InferenceSession(model, device="cpu")
    with tempfile.TemporaryDirectory() as scratch, serve(Path(scratch)) as server:
        name = server.load(model, CONFIG)
        met = [race(server, name, session, tokens, options.rounds) for tokens in options.tokens]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
