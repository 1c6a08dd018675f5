"""Starts a server, and calls it with stock clients."""

import base64
import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

PREDICT = "/tensorflow.serving.PredictionService/Predict"
Call = Callable[[], bytes]
"""Sends one request that is ready as bytes, and raises unless it is answered."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port: int, process: "subprocess.Popen[bytes]") -> None:
    for _ in range(6000):
        if process.poll() is not None:
            raise RuntimeError(f"{process.args!r} ended with status {process.returncode}")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise TimeoutError(f"nothing listens on port {port}")


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    grpc_port: int
    rest_port: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, field: str = "VmRSS") -> float:
        return (
            int(Path(f"/proc/{self.process.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
        )

    def channel(self) -> grpc.Channel:
        options = {"max_receive_message_length": -1, "use_local_subchannel_pool": 1, "enable_http_proxy": 0}
        return grpc.insecure_channel(
            f"127.0.0.1:{self.grpc_port}", [(f"grpc.{k}", v) for k, v in options.items()]
        )

    def connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=60)

    def caller(self, protocol: str, body: bytes) -> Call:
        """A call of the model `m`, on a connection of its own."""
        if protocol == "gRPC":
            method = self.channel().unary_unary(PREDICT)
            return lambda: method(body, timeout=60)
        connection = self.connection()

        def call() -> bytes:
            connection.request("POST", "/v1/models/m:predict", body)
            response = connection.getresponse()
            text = response.read()
            if response.status != 200:
                raise RuntimeError(f"{response.status} {text!r}")
            return text

        return call


@contextmanager
def serve(command: Sequence[object], **options: Any) -> Iterator[Server]:
    """Runs a command that takes the server's flags, until the block ends. `options` are `Popen`'s."""
    grpc_port, rest_port = free_port(), free_port()
    words = [*map(str, command), "--host=127.0.0.1", f"--port={grpc_port}", f"--rest_api_port={rest_port}"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, **options) as process:
        try:
            wait_for_port(rest_port, process)
            yield Server(process, grpc_port, rest_port)
        finally:
            process.kill()


def bodies(request: Any, inputs: Any) -> dict[str, bytes]:
    """A PredictRequest for the model `m`, whose `inputs` are given as arrays too, for each protocol."""
    request.model_spec.name = "m"
    columns = {
        "signature_name": request.model_spec.signature_name,
        "inputs": {k: v.tolist() for k, v in inputs.items()},
    }
    text = json.dumps(columns, default=lambda data: {"b64": base64.b64encode(data).decode()})
    return {"gRPC": request.SerializeToString(), "REST": text.encode()}
