"""The CPU time of a request to the server, against that of TensorFlow's Session with no network at all."""

import statistics
import time
from pathlib import Path

import cases
from racing import engines
from serving.load import answered, load
from serving.server import Server, bodies, serve

ROUNDS = 3
SECONDS = 1.0
CLIENTS = (1, 8)


def session_cost(call: engines.Call) -> float:
    start, end, count = time.process_time(), time.perf_counter() + SECONDS, 0
    while time.perf_counter() < end:
        call()
        count += 1
    return (time.process_time() - start) / count


def server_cost(server: Server, protocol: str, body: bytes, clients: int) -> float:
    calls = [server.caller(protocol, body) for _ in range(clients)]
    for call in calls * 3:
        call()
    start = server.cpu_seconds()
    with load(calls) as records:
        time.sleep(2 * SECONDS)
    return (server.cpu_seconds() - start) / answered(records)


def measure(binary: Path, case: cases.Case, name: str) -> dict[str, float]:
    """The median of some rounds, in each of which all take turns. TensorFlow has its thriftiest setting."""
    request = case.request(name)
    inputs, signature = cases.arrays(request.inputs), request.model_spec.signature_name or "serving_default"
    jobs = [engines.Job(case.model_path, case.tags, signature, list(case.expected(name)), n) for n in (1, 2)]
    sessions = [
        engines.tensorflow(job, inline=inline)(name, inputs) for job in jobs for inline in (True, False)
    ]
    for session in sessions * 3:
        session()
    thriftiest, rounds = min(sessions, key=session_cost), []
    with serve([binary, "serve", case.model_path, "--model_name=m"]) as server:
        for _ in range(ROUNDS):
            costs = {"tf": session_cost(thriftiest)}
            for protocol, body in bodies(request, inputs).items():
                costs |= {f"{protocol} x{n}": server_cost(server, protocol, body, n) for n in CLIENTS}
            rounds.append(costs)
    return {key: statistics.median(costs[key] for costs in rounds) for key in rounds[0]}


def report(binary: Path, zoo: Path, requests: list[str]) -> None:
    for index, label in enumerate(requests):
        model, name = label.split(":")
        costs = measure(binary, cases.Case.read(zoo / model), name)
        if index == 0:
            print("| CPU µs |", " | ".join(costs), "|\n|---|" + "--:|" * len(costs))
        cells = [
            f"{cost * 1e6:.0f}" + f" ({costs['tf'] / cost:.1f}x)" * (key != "tf")
            for key, cost in costs.items()
        ]
        print(f"| {model} {name} |", " | ".join(cells), "|", flush=True)
