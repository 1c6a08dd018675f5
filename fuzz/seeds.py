"""Fills fuzz/corpus from the project's own tests. It needs TensorFlow.

python fuzz/seeds.py target/release/ferroflow
"""

import base64
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest

ROOT = Path(__file__).parents[1]
CORPUS, FIXTURES = ROOT / "fuzz/corpus", ROOT / "tests/fixtures"
SEPARATOR = b"\n--8<--\n"
MAX_BYTES = 80_000


def add(target: str, *parts: bytes) -> None:
    if len(seed := SEPARATOR.join(parts)) <= MAX_BYTES:
        (CORPUS / target).mkdir(parents=True, exist_ok=True)
        (CORPUS / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def recorded() -> Iterator[tuple[bytes, PredictRequest]]:
    for path in sorted((ROOT / "tests/ops/recorded").iterdir()):
        for case in map(json.loads, path.read_text().splitlines()):
            request = PredictRequest.FromString(base64.b64decode(case["inputs"]))
            request.output_filter.extend(case["fetches"])
            yield base64.b64decode(case["graph"]), request


def add_made(target: str, *command: str | Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "made")
        if subprocess.run([*command, "-o", file], capture_output=True, check=False).returncode == 0:
            add(target, file.read_bytes())


def write_parsers() -> None:
    io, kinds = tf.io, {"x": tf.float32, "ids": tf.int64, "name": tf.string}
    with tf.Graph().as_default() as graph:
        records = tf.compat.v1.placeholder(tf.string, [None], "records")
        for feature in (
            io.VarLenFeature,
            io.RaggedFeature,
            lambda dtype: io.FixedLenSequenceFeature([], dtype, True),
        ):
            features = {name: feature(dtype) for name, dtype in kinds.items()}
            io.parse_example(records, features)
            io.parse_sequence_example(records, {"x": io.FixedLenFeature([], tf.float32, 0)}, features)
    (CORPUS / "parsers.pb").write_bytes(graph.as_graph_def().SerializeToString())


def main(binary: str) -> None:
    for number, (graph, request) in enumerate(recorded()):
        add("graph", graph, request.SerializeToString())
        nodes = tf.compat.v1.GraphDef.FromString(graph).node
        for node in (node for node in nodes if node.op == "XlaCallModule"):
            add(
                "mlir_bytecode" if node.attr["module"].s.startswith(b"ML") else "mlir_text",
                node.attr["module"].s,
            )
        if any(node.op.startswith("Parse") for node in nodes):
            for record in (record for tensor in request.inputs.values() for record in tensor.string_val):
                add("example", record)
        if number % 4 == 0:
            (CORPUS / "graph.pb").write_bytes(graph)
            ends = [
                *(f"--feed={name}" for name in request.inputs),
                *(f"--fetch={name}" for name in request.output_filter),
            ]
            for stage in ("tf", "stablehlo"):
                add_made("mlir_text", binary, "export", CORPUS / "graph.pb", *ends, f"--to={stage}")
            add_made("bundle", binary, "compile", CORPUS / "graph.pb", *ends)
    write_parsers()
    for target, paths in {
        "mlir_text": (ROOT / "crates").rglob("*.mlir"),
        "tflite": FIXTURES.rglob("*.tflite"),
        "bundle": FIXTURES.rglob("*.ffb"),
        "checkpoint": FIXTURES.rglob("*.ckpt"),
    }.items():
        for path in paths:
            add(target, path.read_bytes())
    for index in FIXTURES.rglob("*.index"):
        for data in index.parent.glob(f"{index.stem}.data-*"):
            add("checkpoint", index.read_bytes(), data.read_bytes())
    values = [
        [1.5e3, float("nan")],
        [[-1], [2**40]],
        ["é\n", {"b64": "AP8="}],
        [True],
        [{"ids": 1, "pairs": [0.5]}],
    ]
    for signature in ("mixed", "echo_string", "echo_float16", "echo_uint64", "echo_bool", "shifted"):
        for key, value in ((key, value) for key in ("instances", "inputs", "examples") for value in values):
            add(
                "rest_json",
                json.dumps({"signature_name": signature, key: value, "context": {"a": [1]}}).encode(),
            )


if __name__ == "__main__":
    main(sys.argv[1])
