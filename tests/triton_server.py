"""Triton's real server, from the nvidia-pytriton wheel, with Upflow's backend and on loopback only."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy.typing as npt
import tritonclient.grpc
from command_line import BUILD
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

HOST = "127.0.0.1"
PROGRAM = Path(str(distribution("nvidia-pytriton").locate_file("pytriton/tritonserver/bin/tritonserver")))
PATIENCE_SECONDS = 600
Arrays = dict[str, npt.NDArray[Any]]


def server_environment() -> dict[str, str]:
    """The wheel lacks libstdc++, libgcc_s and libz, which a Python from conda-forge keeps in its own lib."""
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(Path(sys.base_prefix) / "lib")]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)), "no_proxy": HOST}


def free_ports() -> list[int]:
    """For HTTP, gRPC and metrics."""
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(3)]


def inputs_for(protocol: Any, arrays: Arrays) -> list[Any]:
    return [
        protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def parameters(values: dict[str, object]) -> str:
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n' for key, value in values.items()
    )


def tensor(role: str, name: str, data_type: str = "FP32", dims: str = "3", more: str = "") -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{data_type} dims: [{dims}] {more} }}\n'


def batches_of(rows: int) -> str:
    """Has the server hold requests back until they have that many rows between them."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: {PATIENCE_SECONDS * 10**6} }}\n"


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    repository: Path
    log: Path
    http_port: int
    metrics_port: int
    client: Any

    def write(self, model: bytes | Path, config: str | None, file: str = "1/model.onnx") -> str:
        """Adds a model to the repository, and returns its name."""
        folder = self.repository / f"model_{len(list(self.repository.iterdir()))}"
        (folder / file).parent.mkdir(parents=True)
        if isinstance(model, Path):
            (folder / file).symlink_to(model.resolve())
        else:
            (folder / file).write_bytes(model)
        if config is not None:
            (folder / "config.pbtxt").write_text(f'backend: "upflow"\n{config}')
        return folder.name

    def load(self, model: bytes | Path, config: str | None = "", file: str = "1/model.onnx") -> str:
        name = self.write(model, config, file)
        self.client.load_model(name)
        return name

    def unload(self, name: str) -> None:
        """Triton answers before it has unloaded, so this waits."""
        self.client.unload_model(name)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while any(
            entry.name == name and entry.state != "UNAVAILABLE"
            for entry in self.client.get_model_repository_index().models
        ):
            assert time.monotonic() < deadline, f"{name} is still loaded"
            time.sleep(0.02)

    def send(self, name: str, arrays: Arrays, outputs: Sequence[str] = (), **options: Any) -> Future[Arrays]:
        future: Future[Arrays] = Future()

        def on_done(result: Any, error: Exception | None) -> None:
            if error is not None:
                return future.set_exception(error)
            future.set_result({output.name: result.as_numpy(output.name) for output in result.get_response().outputs})

        wanted = [tritonclient.grpc.InferRequestedOutput(output) for output in outputs]
        inputs = inputs_for(tritonclient.grpc, arrays)
        self.client.async_infer(name, inputs, on_done, outputs=wanted, client_timeout=PATIENCE_SECONDS, **options)
        return future

    def infer(self, name: str, arrays: Arrays, outputs: Sequence[str] = (), **options: Any) -> Arrays:
        return self.send(name, arrays, outputs, **options).result()

    def statistics(self, name: str) -> Any:
        return self.client.get_inference_statistics(name).model_stats[0]

    def batches(self, name: str) -> dict[int, int]:
        """How many runs there were of each number of rows."""
        return {each.batch_size: each.compute_infer.count for each in self.statistics(name).batch_stats}

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            # The last of the services to start. Until then, the ports may be another program's.
            if "Started Metrics Service" in self.log.read_text():
                return
            time.sleep(0.05)
        raise InferenceServerException(f"tritonserver did not start:\n{self.log.read_text()[-4000:]}")


@contextmanager
def serve(folder: Path, *flags: str, backends: Path = BUILD / "lib/triton") -> Iterator[Server]:
    """With an empty repository in `folder`. Fails unless the server also ends well."""
    repository, log = folder / "models", folder / "tritonserver.log"
    repository.mkdir()
    http, grpc, metrics = free_ports()
    command = [str(PROGRAM), f"--model-repository={repository}", f"--backend-directory={backends}", *flags]
    command += ["--model-control-mode=explicit", "--allow-gpu-metrics=false"]
    command += ["--allow-sagemaker=false", "--allow-vertex-ai=false"]
    for service, port in (("http", http), ("grpc", grpc), ("metrics", metrics)):
        command += [f"--{service}-address={HOST}", f"--{service}-port={port}"]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=server_environment())
    try:
        direct = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        with tritonclient.grpc.InferenceServerClient(f"{HOST}:{grpc}", channel_args=direct) as client:
            server = Server(process, repository, log, http, metrics, client)
            server.wait_until_ready()
            yield server
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0, log.read_text()[-4000:]
    finally:
        process.kill()
        process.wait()
