"""Bad requests, many at once, to a server whose memory is capped, while a good client goes on."""

import gzip
import resource
import socket
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
from tensorflow_serving.apis import predict_pb2

from serving.load import load
from serving.server import PREDICT, Server, serve

MODEL = Path(__file__).parents[2] / "tests/fixtures/serving/1"
CAP = 1 << 30
MIB = 1 << 20
AT_ONCE = 24
HEAD = b"POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n"


def rest(server: Server, body: bytes, verb: str = "predict", **headers: str) -> str:
    connection = server.connection()
    connection.request(
        "POST", f"/v1/models/m:{verb}", body, {k.replace("_", "-"): v for k, v in headers.items()}
    )
    response = connection.getresponse()
    response.read()
    return str(response.status)


def rpc(
    server: Server, message: bytes, timeout: float = 60, compression: grpc.Compression | None = None
) -> str:
    with server.channel() as channel:
        try:
            channel.unary_unary(PREDICT)(message, timeout=timeout, compression=compression)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def stall(server: Server, start: bytes, pause: float = 0) -> str:
    """Sends part of a request, or reads its response late."""
    with socket.create_connection(("127.0.0.1", server.rest_port), timeout=60) as client:
        client.sendall(start)
        time.sleep(pause)
        return client.recv(12)[9:].decode() or "closed"


def declared(signature: str, name: str, dtype: str, size: int, **values: list[object]) -> bytes:
    request = predict_pb2.PredictRequest(model_spec={"name": "m", "signature_name": signature})
    request.inputs[name].MergeFrom(
        type(request.inputs[name])(dtype=dtype, tensor_shape={"dim": [{"size": size}]}, **values)
    )
    return request.SerializeToString()


def bad_requests(server: Server) -> dict[str, Callable[[], str]]:
    post, call = partial(rest, server), partial(rpc, server)
    zeros = b'{"signature_name": "%s", "inputs": [%s0]}'
    fill = b'{"signature_name": "fill", "inputs": [%d]}'
    return {
        "malformed JSON, 30 MiB": partial(post, b'{"inputs": [' + b"1," * (15 * MIB)),
        "JSON nested 20 million deep": partial(post, b'{"inputs": ' + b"[" * (20 * MIB)),
        "JSON of 200 MiB": partial(post, b" " * (200 * MIB)),
        "JSON that widens fourfold": partial(post, zeros % (b"echo_int64", b"0," * (15 * MIB))),
        "ten million empty examples": partial(
            post, b'{"examples": [' + b"{}," * (10 * MIB) + b"{}]}", "regress"
        ),
        "gzip bomb of 2 GiB, REST": partial(
            post, gzip.compress(b" " * (64 * MIB)) * 32, Content_Encoding="gzip"
        ),
        "gzip bomb of 100 MiB, gRPC": partial(call, bytes(100 * MIB), compression=grpc.Compression.Gzip),
        "a tiny proto that declares 40 GB": partial(
            call, declared("", "x", "DT_FLOAT", 10**10, float_val=[1])
        ),
        "a tiny proto that declares 40 MB": partial(
            call, declared("total", "x", "DT_FLOAT", 10**7, float_val=[1])
        ),
        "a string repeated to 10 GB": partial(
            call, declared("echo_string", "value", "DT_STRING", 10**6, string_val=[bytes(10**4)])
        ),
        "ten million empty map entries": partial(call, b"\x12\x00" * (10 * MIB)),
        "an op that would fill 8 GB": partial(post, fill % (2 * 10**9)),
        "an op that fills 200 MB": partial(post, fill % (5 * 10**7)),
        "an endless loop, gRPC": partial(call, declared("spin", "ids", "DT_INT64", 1, int64_val=[-1]), 0.3),
        "an endless loop, REST": partial(post, b'{"signature_name": "spin", "inputs": [-1]}'),
        "half a head": partial(stall, server, b"POST /v1/mod"),
        "half a body of 40 MiB": partial(stall, server, HEAD % (40 * MIB) + b" " * (20 * MIB)),
        "a response left unread": partial(stall, server, HEAD % len(fill % 10**7) + fill % 10**7, 3),
    }


def report(binary: Path) -> None:
    command = [
        binary,
        "serve",
        MODEL,
        "--model_name=m",
        "--rest_api_timeout_in_ms=2000",
        "--slow_client_timeout_in_ms=2000",
    ]
    with serve(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))) as server:
        print(f"| {AT_ONCE} at once | answers | s | good client's worst, s |\n|---|---|--:|--:|")
        for name, send in bad_requests(server).items():
            start, good = time.perf_counter(), server.caller("gRPC", declared("", "x", "DT_FLOAT", 1))
            good()
            with load([good], 0.01) as [record], ThreadPoolExecutor(AT_ONCE) as pool:
                answers = Counter(each.result() for each in [pool.submit(send) for _ in range(AT_ONCE)])
            worst = record.failure or f"{max(record.latencies, default=0):.2f}"
            print(f"| {name} | {dict(answers)} | {time.perf_counter() - start:.1f} | {worst} |", flush=True)
        print(f"\nresident MiB: {server.mebibytes('VmHWM'):.0f} at most, {server.mebibytes():.0f} at the end")
