"""Has TensorFlow answer the cases in `cases/FAMILY.py`, and writes them to `recorded/FAMILY.jsonl`.

    python tests/ops/record.py [FAMILY...]

The compiler's tests run each recorded case unoptimized and optimized, on every instruction set.
"""

import base64
import importlib
import json
import os
import sys
import zlib
from collections import Counter
from pathlib import Path

# TensorFlow turns oneDNN on by the processor, and its kernels lack some types.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import numpy as np
import tensorflow as tf
from kit import Draw
from tensorflow.core.protobuf import config_pb2
from tensorflow_serving.apis import predict_pb2

HERE = Path(__file__).parent
v1 = tf.compat.v1


def encoded(message):
    return base64.b64encode(message.SerializeToString(deterministic=True)).decode()


def named_tensors(tensors):
    """A map of tensors, in the one message that holds such a map and that Ferroflow reads."""
    protos = {name: tf.make_tensor_proto(value, dtype) for name, (value, dtype) in tensors.items()}
    return encoded(predict_pb2.PredictRequest(inputs=protos))


def record(case):
    config = config_pb2.ConfigProto()
    config.graph_options.place_pruned_graph = True
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = config_pb2.OptimizerOptions.L0
    # A case that has an equivalent may hold ops without a CPU kernel.
    config.graph_options.place_pruned_graph = case.equivalent is not None
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        # Without shapes, an invalid case reaches the kernel instead of failing as the graph is built.
        feeds = {
            v1.placeholder(tf.as_dtype(x.dtype), None if case.fails else x.shape, f"x{index}"): x
            for index, x in enumerate(case.inputs)
        }
        fetches = tf.nest.flatten(case.function(*feeds))
        entry = {
            "graph": encoded(graph.as_graph_def()),
            "inputs": named_tensors({feed.name: (x, feed.dtype) for feed, x in feeds.items()}),
            "fetches": [fetch.name for fetch in fetches],
        }
        asked = tf.nest.flatten(case.equivalent(*feeds)) if case.equivalent else fetches
        try:
            # The tests compare a second run, in which seeded ops go on from the first.
            session.run(asked, feeds)
            outputs = session.run(asked, feeds)
        except tf.errors.OpError as error:
            if not case.fails:
                raise
            return entry | {"code": error.error_code}
    if case.fails:
        raise ValueError(f"TensorFlow does not refuse {case}")
    expected = {fetch.name: (y, fetch.dtype) for fetch, y in zip(fetches, outputs, strict=True)}
    return entry | {"outputs": named_tensors(expected)}


def main():
    for family in sys.argv[1:] or sorted(path.stem for path in HERE.glob("cases/*.py")):
        draw = Draw(np.random.default_rng(zlib.crc32(family.encode())))
        counts = Counter()
        lines = []
        for case in importlib.import_module(f"cases.{family}").cases(draw):
            counts[case.name] += 1
            lines.append(json.dumps({"name": f"{case.name}.{counts[case.name]}"} | record(case)) + "\n")
        (HERE / "recorded" / f"{family}.jsonl").write_text("".join(lines))
        print(f"{family}: {len(lines)} cases")


if __name__ == "__main__":
    main()
