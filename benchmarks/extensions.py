"""Times what delegating an op to TensorFlow costs, and a composite against the graph that it stands for.

python extensions.py ZOO
"""

import argparse
import runpy
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import cases
import ferroflow
from scheduling import Call, graph_of, medians

CHAIN = 200
COMPOSITES = Path(__file__).parent.parent / "examples/composites.py"


def on_graph(graph: tf.compat.v1.GraphDef, x: np.ndarray, **options: Any) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.pb").write_bytes(graph.SerializeToString())
        return partial(ferroflow.load(Path(folder, "graph.pb"), **options).function("x:0", "y:0"), x)


def in_bert(zoo: Path) -> None:
    case = cases.Case.read(zoo / "bert")
    inputs = cases.arrays(case.request("large").inputs)
    for op in ("Tanh", "ResourceGather", "Rsqrt"):
        models = [ferroflow.load(case.model_path, fallback_ops=ops) for ops in ([], [op])]
        native, delegated = medians(
            *(partial(m.signatures["serving_default"], **inputs) for m in models), turn=0.2
        )
        print(f"bert large with each {op} delegated: {delegated / native:.2f}x its time")


def scalar_ops() -> None:
    def chain(x: tf.Tensor) -> tf.Tensor:
        for _ in range(CHAIN):
            x = tf.cos(tf.sin(x))
        return x

    x, sin = np.float32(1), tf.raw_ops.Sin
    graph, eager = graph_of([], chain).as_graph_def(), tf.constant(x)
    calls = [on_graph(graph, np.asarray(x), fallback_ops=ops) for ops in (["Sin"], ["Sin", "Cos"])]
    alone, in_a_row, theirs = medians(*calls, lambda: [sin(x=eager) for _ in range(CHAIN)])
    print(
        f"a delegated scalar op: {1e6 * alone / CHAIN:.2f} µs between ours, {5e5 * in_a_row / CHAIN:.2f} in a row"
    )
    print(f"the same op in eager mode: {1e6 * theirs / CHAIN:.2f} µs")


def dense_layer() -> None:
    rng, composite = np.random.default_rng(0), runpy.run_path(str(COMPOSITES))["fused_dense"]
    weights, bias = rng.normal(size=(512, 384)).astype(np.float32), rng.normal(size=384).astype(np.float32)
    written = graph_of([None, 512], lambda x: tf.nn.relu(tf.nn.bias_add(x @ weights, bias))).as_graph_def()
    composed = graph_of(
        [None, 512], lambda x: tf.raw_ops.AddN(inputs=[x, tf.zeros([1, 512]), tf.zeros([1, 512])])
    ).as_graph_def()
    _, first, second, node, _ = composed.node
    for constant, value in [(first, weights), (second, bias)]:
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    node.op, node.attr["activation"].s = "FusedDense", b"relu"
    del node.attr["N"]
    for rows in (1, 256):
        x = rng.normal(size=(rows, 512)).astype(np.float32)
        plain, expanded = medians(on_graph(written, x), on_graph(composed, x, composites=composite))
        print(
            f"a composite dense layer on {rows} rows: {expanded / plain:.2f}x the time of the graph written out"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path, metavar="ZOO")
    in_bert(parser.parse_args().zoo)
    scalar_ops()
    dense_layer()


if __name__ == "__main__":
    main()
