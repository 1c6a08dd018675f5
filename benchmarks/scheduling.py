"""Times the machine itself: what streams and maps gain, what scheduling costs, and dispatch against TensorFlow.

    python scheduling.py ZOO

Each pair is timed in alternating turns in one process, and the medians are compared.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

import cases
import ferroflow

v1 = tf.compat.v1
Call = Callable[[], object]
SCHEDULING = "tf-mlrt-while-to-map-fn,tf-mlrt-parallelization"


def medians(*calls: Call, rounds: int = 15, turn: float = 0.05) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            call()
            end, taken = time.perf_counter() + turn, list[float]()
            while not taken or time.perf_counter() < end:
                start = time.perf_counter()
                call()
                taken.append(time.perf_counter() - start)
            own.append(statistics.median(taken))
    return [statistics.median(own) for own in times]


def compiled(function: Callable[..., object], inputs: cases.Tensors, skipped: str = "") -> Call:
    """The first call compiles, and so reads the variable."""
    os.environ["FERROFLOW_SKIP_PASSES"] = skipped
    function(**inputs)
    return lambda: function(**inputs)


def on_graph(graph: tf.Graph, x: np.ndarray, threads: int, skipped: str = "") -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.pb")
        path.write_bytes(graph.as_graph_def().SerializeToString())
        function = ferroflow.load(path, threads=threads).function(["x:0"], ["y:0"])
        return compiled(function, {"x:0": x}, skipped)


def on_case(case: cases.Case, request: str, threads: int, skipped: str = "") -> Call:
    function = ferroflow.load(case.model_path, threads=threads).signatures["serving_default"]
    return compiled(function, cases.arrays(case.request(request).inputs), skipped)


def in_session(graph: tf.Graph, x: np.ndarray) -> list[Call]:
    """With TensorFlow's thread pool, and on the calling thread alone."""
    configs = [v1.ConfigProto(inter_op_parallelism_threads=threads) for threads in (0, -1)]
    calls = [v1.Session(graph=graph, config=config).make_callable("y:0", ["x:0"]) for config in configs]
    return [lambda call=call: call(x) for call in calls]  # type: ignore[misc]


def graph_of(shape: list[int | None], build: Callable[[tf.Tensor], tf.Tensor]) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        tf.identity(build(v1.placeholder(tf.float32, shape, name="x")), name="y")
    return graph


def two_branches(x: tf.Tensor) -> tf.Tensor:
    def branch(y: tf.Tensor) -> tf.Tensor:
        for _ in range(8):
            y = tf.sin(tf.cumsum(tf.sort(y)))
        return y

    return branch(x) + branch(-x)


def scalar_chain(x: tf.Tensor) -> tf.Tensor:
    """Each op takes the input too, so that Grappler has nothing to fold."""
    y = x
    for step in range(10_000):
        y = [tf.add, tf.multiply, tf.subtract, tf.maximum][step % 4](y, x)
    return y


def scalar_loop(x: tf.Tensor) -> tf.Tensor:
    return tf.while_loop(lambda i, _: i < 1_000_000, lambda i, y: (i + 1, y * 0.5 + x), (0, x))[1]


def report(label: str, before: float, after: float) -> None:
    print(f"| {label} | {before * 1e3:.4g} | {after * 1e3:.4g} | {before / after:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--only", nargs="+", choices=["threads", "dispatch", "cost"])
    args = parser.parse_args()
    zoo = {case.folder.name: case for case in cases.find(args.zoo)}

    if not args.only or "threads" in args.only:
        print("\n| | One thread, ms | Two threads, ms | Ratio |\n|---|--:|--:|--:|")
        graph, x = graph_of([4096], two_branches), np.random.default_rng(0).random(4096, np.float32)
        report("Two branches of serial ops", *medians(on_graph(graph, x, 1), on_graph(graph, x, 2)))
        jpeg = [on_case(zoo["jpeg_classifier"], "large", threads) for threads in (1, 2)]
        report("jpeg_classifier large", *medians(*jpeg))

    if not args.only or "dispatch" in args.only:
        print("\n| | TensorFlow, ms | Ferroflow, ms | Ratio |\n|---|--:|--:|--:|")
        x = np.array(0.5, np.float32)
        for label, build, skipped in (
            ("10,000 scalar ops, not fused", scalar_chain, "fuse"),
            ("A million trips of a scalar loop", scalar_loop, ""),
        ):
            graph = graph_of([], build)
            *theirs, ours = medians(*in_session(graph, x), on_graph(graph, x, 2, skipped), rounds=3)
            report(label, min(theirs), ours)

    if not args.only or "cost" in args.only:
        print("\n| | Without scheduling, ms | With, ms | Ratio |\n|---|--:|--:|--:|")
        for name, case in zoo.items():
            for request in reversed(case.request_names()):
                pair = [on_case(case, request, 2, skipped) for skipped in (SCHEDULING, "")]
                report(f"{name} {request}", *medians(*pair))


if __name__ == "__main__":
    main()
