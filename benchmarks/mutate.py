"""Runs mutated models and requests through the command, under a cap on memory.

    python mutate.py [CASES...] [--count 10000] [--keep DIR]

They start from the recorded op cases and the GraphDefs among CASES. Each must end in an answer or a clear refusal.
"""

import argparse
import base64
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest

import cases
from racing.engines import read_graph

CAP_BYTES, SECONDS = 2 << 30, 10
INTEGERS = [
    0,
    0,
    1,
    1,
    2,
    3,
    -1,
    -1,
    -2,
    7,
    255,
    65536,
    10**6,
    10**9,
    2**31 - 1,
    -(2**31),
    2**32,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0, -1, 1e-30, 1e9, 1e30, -1e30, np.inf, -np.inf, np.nan]


def originals(folders: list[Path]) -> list[tuple[bytes, bytes]]:
    found = []
    for path in sorted((Path(__file__).parents[1] / "tests/ops/recorded").iterdir()):
        for line in map(json.loads, path.read_text().splitlines()):
            fetches = PredictRequest(output_filter=line["fetches"]).SerializeToString()
            found.append((base64.b64decode(line["graph"]), base64.b64decode(line["inputs"]) + fetches))
    for case in (case for folder in folders for case in cases.find(folder) if case.model_path.is_file()):
        request = case.request(case.request_names()[0])
        found.append((read_graph(case.model_path).SerializeToString(), request.SerializeToString()))
    return found


def mutate_tensor(rng: random.Random, proto: Any) -> None:
    x = np.array(tf.make_ndarray(proto))
    if not x.size or rng.random() < 0.35:
        shape, axis = list(x.shape), rng.randint(0, x.ndim)
        shape[axis : axis + rng.randint(0, 1)] = rng.choice([[], [0], [0], [1], [2], [17], [0, 2**20]])
        x = np.resize(x, shape)
    elif x.dtype == object:
        text, at = x.flat[index := rng.randrange(x.size)], rng.randint(0, len(x.flat[0]))
        x.flat[index] = (
            text[:at] + rng.randbytes(rng.randint(0, 2)) + text[at + rng.choice([0, 1, 2, 9999]) :]
        )
    else:
        value = np.array(rng.choice(INTEGERS if x.dtype.kind in "iub" else FLOATS)).astype(x.dtype)
        x.flat[rng.randrange(x.size) if rng.random() < 0.8 else slice(None)] = value
    proto.CopyFrom(tf.make_tensor_proto(x, proto.dtype))


def mutate_attribute(rng: random.Random, value: Any) -> None:
    kind = value.WhichOneof("value")
    if kind == "tensor":
        mutate_tensor(rng, value.tensor)
    elif kind == "list":
        items = rng.choice([items for _, items in value.list.ListFields()])
        if value.list.i and rng.random() < 0.8:
            value.list.i[rng.randrange(len(value.list.i))] = rng.choice(INTEGERS)
        else:
            items.pop()
    elif kind == "shape":
        value.shape.unknown_rank = False
        rng.choice([*value.shape.dim, value.shape.dim.add()]).size = rng.choice(INTEGERS)
    else:
        choices: dict[str, Any] = {
            "i": INTEGERS,
            "f": FLOATS,
            "b": [False, True],
            "type": range(24),
            "s": [b"", b"SAME", b"NCHW", b"VALID"],
        }
        setattr(value, kind, rng.choice(choices[kind]))


def mutate(rng: random.Random, graph: Any, request: Any) -> None:
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    node, other, choice = rng.choice(nodes), rng.choice(nodes), rng.random()
    constants = [node.attr["value"].tensor for node in nodes if node.op == "Const" and "value" in node.attr]
    if choice < 0.55:
        mutate_tensor(rng, rng.choice([request.inputs[name] for name in sorted(request.inputs)] + constants))
    elif choice < 0.88:
        settings = [
            node.attr[key]
            for node in nodes
            if node.op not in ("Const", "Placeholder")
            for key in sorted(node.attr)
        ]
        mutate_attribute(
            rng, rng.choice([value for value in settings if not value.type or rng.random() < 0.2])
        )
    elif choice < 0.97:
        node.input[rng.randrange(len(node.input))] = rng.choice([other.name, *other.input, *node.input])
    else:
        node.op = other.op


def verdict(binary: Path, folder: Path) -> str:
    line = [
        "prlimit",
        f"--as={CAP_BYTES}",
        binary,
        "run",
        folder / "graph.pb",
        "--request",
        folder / "request.pb",
    ]
    try:
        flags = ["--response", "/dev/null", "--timeout", str(SECONDS)]
        done = subprocess.run([*line, *flags], capture_output=True, timeout=SECONDS + 1, check=False)  # type: ignore[list-item]
    except subprocess.TimeoutExpired:
        return "FAULT: it outlasted its timeout"
    message = " ".join(done.stderr.decode(errors="replace").split())
    if done.returncode == 0:
        return "answered"
    if done.returncode == 1 and (code := re.search(r"error: (\w+): ", message)) and "panicked" not in message:
        return f"refused: {code[1]}"
    return f"FAULT: status {done.returncode}: {message[:200]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="*")
    parser.add_argument("--binary", type=Path, default="target/release/ferroflow")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="gets a folder for each fault and timeout")
    args = parser.parse_args()
    pool, counts = originals(args.cases), Counter[str]()
    for seed in range(args.first, args.first + args.count):
        rng = random.Random(seed)
        graph_bytes, request_bytes = rng.choice(pool)
        graph, request = (
            tf.compat.v1.GraphDef.FromString(graph_bytes),
            PredictRequest.FromString(request_bytes),
        )
        wanted = rng.choice([1, 1, 2, 3])
        while wanted:
            # The mutation that was drawn may not suit this graph.
            with suppress(LookupError, TypeError, ValueError), np.errstate(all="ignore"):
                mutate(rng, graph, request)
                wanted -= 1
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "graph.pb").write_bytes(graph.SerializeToString())
            Path(scratch, "request.pb").write_bytes(request.SerializeToString())
            outcome = verdict(args.binary, Path(scratch))
            if outcome.startswith("FAULT") or outcome.endswith(("DeadlineExceeded", "Internal")):
                print(
                    seed,
                    sorted({node.op for node in graph.node} - {"Const", "Placeholder"})[:6],
                    outcome,
                    flush=True,
                )
                if args.keep:
                    shutil.copytree(scratch, args.keep / str(seed), dirs_exist_ok=True)
        counts["FAULT" if outcome.startswith("FAULT") else outcome] += 1
    print(dict(counts.most_common()))
    return bool(counts["FAULT"])


if __name__ == "__main__":
    sys.exit(main())
