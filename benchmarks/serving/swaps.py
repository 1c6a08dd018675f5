"""Requests while versions change, and while the server stops."""

import signal
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import numpy as np

import cases
from serving.load import answered, load
from serving.server import Server, bodies, serve

PAUSE = 0.001
"""Between a client's requests. Without it, Python's clients would take both cores of a small machine."""
SWAPS_PER_ROUND = 50


def small_bodies(case: cases.Case) -> dict[str, bytes]:
    request = case.request("small")
    return bodies(request, cases.arrays(request.inputs))


def swap(server: Server, base: Path, model: Path, version: int) -> None:
    (base / str(version)).symlink_to(model)
    # Asking for the status would hold Python's lock, and so delay the clients.
    next(line for line in server.process.stderr or [] if b"is unloaded" in line)
    (base / str(version - 1)).unlink()


def report_swaps(binary: Path, case: cases.Case, count: int) -> None:
    """Rounds of swaps alternate with steady ones, so that both meet the same noise."""
    with tempfile.TemporaryDirectory() as folder:
        base, model = Path(folder), case.model_path.resolve()
        (base / "0").symlink_to(model)
        command = [binary, "serve", base, "--model_name=m", "--file_system_poll_wait_seconds=0.02"]
        with serve(command, stderr=subprocess.PIPE) as server:
            calls = {protocol: server.caller(protocol, body) for protocol, body in small_bodies(case).items()}
            latencies: dict[tuple[str, str], list[float]] = {}
            memory, start = [], time.perf_counter()
            for first in range(1, count + 1, SWAPS_PER_ROUND):
                for phase in ("steady", "swapping"):
                    with load(list(calls.values()), PAUSE) as records:
                        for version in (
                            range(first, min(first + SWAPS_PER_ROUND, count + 1))
                            if phase == "swapping"
                            else []
                        ):
                            swap(server, base, model, version)
                        time.sleep(3 * (phase == "steady"))
                    answered(records)
                    memory.append(server.mebibytes())
                    for protocol, record in zip(calls, records, strict=True):
                        latencies.setdefault((protocol, phase), []).extend(record.latencies)
    total = sum(map(len, latencies.values()))
    print(
        f"{count} swaps of {case.folder.name} in {time.perf_counter() - start:.0f} s; {total} requests, none failed"
    )
    print(f"resident MiB: {memory[0]:.1f} before, {memory[-1]:.1f} after ({memory[-1] / memory[0] - 1:+.1%})")
    for protocol in calls:
        steady, swapping = (
            np.percentile(latencies[protocol, phase], [50, 99]) * 1e3 for phase in ("steady", "swapping")
        )
        print(
            f"{protocol} p50 and p99, ms: steady {steady.round(2)}, swapping {swapping.round(2)}; p99 {swapping[1] / steady[1]:.2f}x"
        )


def is_refused(failure: Exception | None) -> bool:
    """Whether a client ended by finding the port closed, and not by losing a request."""
    if isinstance(failure, grpc.RpcError):
        return "Connection refused" in str(failure)
    return isinstance(failure, ConnectionRefusedError)


def report_stops(binary: Path, case: cases.Case, rounds: int) -> None:
    total, lost, statuses = 0, [], set()
    for _ in range(rounds):
        with serve([binary, "serve", case.model_path, "--model_name=m"], stderr=subprocess.DEVNULL) as server:
            calls = [
                server.caller(protocol, body)
                for protocol, body in small_bodies(case).items()
                for _ in range(8)
            ]
            with load(calls) as records:
                time.sleep(0.5)
                server.process.send_signal(signal.SIGTERM)
                statuses.add(server.process.wait(60))
                time.sleep(0.2)
        total += sum(len(record.latencies) for record in records)
        lost += [record.failure for record in records if not is_refused(record.failure)]
    print(
        f"{rounds} stops of {case.folder.name} under 16 clients: {total} requests answered, {len(lost)} lost; exit {statuses}"
    )
    for failure in lost:
        print(f"  {failure!r}")
