"""Times single ops, or each request of any cases, against TensorFlow.

    python sweep.py ops [PART...]           the rows of sweeping.py whose names hold a PART
    python sweep.py cases CASES [PART...]   GraphDefs, tags and several signatures too

TensorFlow gets the better of a pooled and an inline Session. A time counts only if the answers agree. A request
is left out if TensorFlow's second answer to it is not its first, since that model keeps state.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import cases
import sweeping
from racing import engines
from scheduling import medians

Request = tuple[str, engines.Job, cases.Tensors, float]
THREADS = 2


def single_ops(parts: list[str], scratch: Path) -> Iterator[Request]:
    for size in ("small", "large"):
        for name, (build, *arrays) in sweeping.rows(size == "large").items():
            if not any(part in f"{name} {size}" for part in parts):
                continue
            with tf.Graph().as_default() as graph:
                feeds = [tf.compat.v1.placeholder(tf.as_dtype(x.dtype), x.shape) for x in arrays]
                fetches = [y.name for y in tf.nest.flatten(build(*feeds), expand_composites=True)]
            (scratch / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
            inputs = {feed.name: x for feed, x in zip(feeds, arrays, strict=True)}
            tolerance = 2e-2 if any(x.dtype == np.float16 for x in arrays) else 1e-3
            yield (
                f"{name} {size}",
                engines.Job(scratch / "graph.pb", [], "", fetches, THREADS),
                inputs,
                tolerance,
            )


def requests_of(folder: Path, parts: list[str]) -> Iterator[Request]:
    for case in (case for case in cases.find(folder) if any(part in case.folder.name for part in parts)):
        for name in case.request_names():
            request, outputs = case.request(name), sorted(case.expected(name))
            job = engines.Job(case.model_path, case.tags, request.model_spec.signature_name, outputs, THREADS)
            yield f"{case.folder.name} {name}", job, cases.arrays(request.inputs), case.tolerance


def answer(call: engines.Call) -> cases.Tensors:
    """A Session gives a scalar string as bare bytes."""
    return {key: np.array(y, object) if isinstance(y, bytes) else y for key, y in call().items()}


def ratio(name: str, job: engines.Job, inputs: cases.Tensors, tolerance: float) -> float | None:
    theirs = [engines.tensorflow(job, inline=inline)(name, inputs) for inline in (False, True)]
    ours, expected = engines.ferroflow(job)(name, inputs), answer(theirs[0])
    if cases.difference(answer(theirs[0]), expected, tolerance):
        print(f"{name}: it keeps state")
        return None
    if difference := cases.difference(ours(), expected, tolerance):
        print(f"{name}: WRONG: {difference}")
        return 0
    own, *peers = medians(ours, *theirs, rounds=3, turn=0.01)
    print(f"{name}: {own * 1e6:.1f} us, {min(peers) / own:.2f}x", flush=True)
    return min(peers) / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["ops", "cases"])
    parser.add_argument("words", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.what == "ops":
            requests = single_ops(args.words or [""], Path(scratch))
        else:
            requests = requests_of(Path(args.words[0]), args.words[1:] or [""])
        ratios = {request[0]: own for request in requests if (own := ratio(*request)) is not None}
    slower = sorted((own, name) for name, own in ratios.items() if own < 1)
    mean = statistics.geometric_mean(own for own in ratios.values() if own)
    print(f"{len(ratios)} rows, {mean:.2f}x in the geometric mean, {len(slower)} slower")
    print("".join(f"  {own:.2f}x {name}\n" for own, name in slower), end="")


if __name__ == "__main__":
    main()
