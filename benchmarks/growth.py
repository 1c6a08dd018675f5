"""Measures how throughput grows with callers, and time and memory with the batch.

    python growth.py ZOO [NAME...]

Two callers, in Rust, are compared with one, each on one thread. The large request is compared with ten of it
joined, each in a fresh process.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

import ferroflow
from scaling import apart, mebibytes

ROUNDS = 3


def throughput(binary: Path, case: Path, request: str, callers: int) -> float:
    flags: list[str | Path] = [
        "--request",
        case / f"{request}.request.pb",
        "--threads=1",
        f"--callers={callers}",
        "--seconds=0.5",
    ]
    report = subprocess.run(
        [binary, "bench", case / "model", *flags, "--json"], capture_output=True, check=True
    )
    return json.loads(report.stdout)["calls_per_second"]


def per_batch(model: Path, inputs: dict[str, np.ndarray], copies: int) -> tuple[float, float]:
    """The milliseconds and the peak MiB, each divided by the copies."""
    function = ferroflow.load(model).signatures["serving_default"]
    inputs = {
        name: np.concatenate([value] * copies) if value.ndim else value for name, value in inputs.items()
    }
    function(inputs)
    times: list[float] = []
    while sum(times) < 0.5 or len(times) < 2:
        start = time.perf_counter()
        function(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3 / copies, mebibytes("VmHWM") / copies


def main() -> None:
    import cases  # Not at the top, since it would bring TensorFlow into each fresh process.

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "target/release/ferroflow")
    args = parser.parse_args()
    print("| Model | Two callers, small | Two callers, large | Time per row at 10x | Memory per row at 10x |")
    print("|---|--:|--:|--:|--:|")
    for case in cases.find(args.zoo):
        if args.names and case.folder.name not in args.names:
            continue
        inputs, rounds = cases.arrays(case.request("large").inputs), []
        for _ in range(ROUNDS):
            one, two = (
                np.array([throughput(args.binary, case.folder, r, n) for r in ("small", "large")])
                for n in (1, 2)
            )
            usual, tenfold = (
                np.array(apart(per_batch, case.model_path, inputs, copies)) for copies in (1, 10)
            )
            rounds.append([*two / one, *tenfold / usual])
        print(
            f"| {case.folder.name} |",
            " | ".join(f"{ratio:.2f}x" for ratio in np.median(rounds, 0)),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
