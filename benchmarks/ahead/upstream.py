"""Runs tfcompile's test graphs through their generated classes, and compares with TensorFlow's Session."""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.compiler.tf2xla import tf2xla_pb2

import cases
from ahead.library import generate, linked, run

v1 = tf.compat.v1


def sample(rng: np.random.Generator, entry: Any, dtype: tf.DType) -> np.ndarray:
    """Integers are small enough to serve as indices."""
    shape = [dim.size for dim in entry.shape.dim]
    values = rng.random(shape) if dtype.is_floating else rng.integers(0, 2 if dtype.is_bool else 4, shape)
    return np.asarray(values, dtype.as_numpy_dtype)


def in_session(graph: Path, config: Any, checkpoint: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Made-up arguments and variables, and the results and variables that they lead to."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as imported, v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(graph.read_bytes()), name="")

        def tensor(node: str, index: int = 0) -> tf.Tensor:
            return imported.get_tensor_by_name(f"{node}:{index}")

        if checkpoint.exists():
            reader = tf.train.load_checkpoint(str(checkpoint))
            for name in reader.get_variable_to_shape_map():
                variable, value = tensor(name), reader.get_tensor(name)
                is_resource = variable.dtype == tf.resource
                session.run(
                    tf.raw_ops.AssignVariableOp(resource=variable, value=value)
                    if is_resource
                    else v1.assign(variable, value)
                )
        feeds = {
            (fed := tensor(f.id.node_name, f.id.output_index)): sample(rng, f, fed.dtype) for f in config.feed
        }
        variables = {tensor(v.node_name): sample(rng, v, tf.as_dtype(v.type)) for v in config.variable}
        session.run(
            [tf.raw_ops.AssignVariableOp(resource=handle, value=x) for handle, x in variables.items()]
        )
        results = session.run([tensor(f.id.node_name, f.id.output_index) for f in config.fetch], feeds)
        after = session.run(
            [tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype) for handle, x in variables.items()]
        )
    return [*feeds.values(), *variables.values()], [np.asarray(x) for x in results + after]


def departure(binary: Path, graph: Path, config: Path) -> str | None:
    checkpoint, folder = graph.with_suffix(".ckpt"), graph.with_suffix("") / "graph"
    flags = generate(binary, graph, config, folder, *[f"--checkpoint={checkpoint}"] * checkpoint.exists())
    run(
        "c++",
        Path(__file__).with_name("once.cc"),
        *flags,
        *linked(binary.parent, "libferroflow_c.so"),
        "-o",
        folder / "once",
    )
    given, expected = in_session(
        graph, text_format.Parse(config.read_text(), tf2xla_pb2.Config()), checkpoint
    )
    answer = io.BytesIO(run(folder / "once", given=b"".join(x.tobytes() for x in given)))
    got = [np.frombuffer(answer.read(x.nbytes), x.dtype).reshape(x.shape) for x in expected]
    if "random_uniform" in graph.name:
        return None if 0 <= got[0].item() < 5 else "out of range"  # It has no seed.
    named = [{str(index): x for index, x in enumerate(arrays)} for arrays in (got, expected)]
    return "too many bytes" if answer.read() else cases.difference(named[0], named[1], 1e-4)


def check(binary: Path, checkout: Path, scratch: Path) -> bool:
    tests = checkout / "tensorflow/compiler/aot/tests"
    run(sys.executable, tests / "make_test_graphs.py", "--out_dir", scratch)
    graphs, passed = sorted(scratch.glob("*.pb")), 0
    for graph in graphs:
        why = departure(binary, graph, tests / f"{graph.stem.removesuffix('_saver')}.config.pbtxt")
        print(f"{graph.stem}: {why or 'passed'}")
        passed += why is None
    print(f"{passed} of {len(graphs)} passed")
    return passed == len(graphs)
