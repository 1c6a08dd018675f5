"""Races bfloat16 against our float32 and the peers', and measures how far its answers are from TensorFlow's.

    python precision.py CASES NAME...

An error is the root mean square, or the largest, of an output's differences, over the root mean square of its values.
"""

import sys
from pathlib import Path

import numpy as np

import cases
import ferroflow
from racing.engines import ENGINES, LOSSY, PRODUCT
from racing.heat import Rules, race
from racing.report import best_peer, figure, speed_up, table, times


def errors(case: cases.Case, request: str) -> list[str]:
    """Of the worst output."""
    model = ferroflow.load(case.model_path, precision="bf16")
    if model.precision != "bf16":
        sys.exit("this CPU has no AVX-512 BF16")
    got = model.signatures["serving_default"](**cases.arrays(case.request(request).inputs))
    floats = {name: want for name, want in case.expected(request).items() if want.dtype.kind == "f"}
    scaled = [np.abs(got[name] - want) / np.sqrt(np.mean(want**2)) for name, want in floats.items()]
    return [f"{max(np.sqrt(np.mean(e**2)) for e in scaled):.2%}", f"{max(e.max() for e in scaled):.2%}"]


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    rows = []
    for name in sys.argv[2:]:
        case = cases.Case.read(Path(sys.argv[1]) / name)
        measured = {request: errors(case, request) for request in case.request_names()}
        results = race(case, list(ENGINES), Rules(threads=2, rounds=7, turn=0.08, retune=False))
        for request in dict.fromkeys(result.request for result in results):
            row = {result.engine: result for result in results if result.request == request}
            lossy = row.pop(LOSSY)
            ratios = [times(speed_up(lossy, other)) for other in (row[PRODUCT], best_peer(row))]
            rows.append(
                [f"{name} {request}", figure(1e3 * (lossy.latency or np.nan)), *ratios, *measured[request]]
            )
    print(
        table(
            ["Request", "bf16, ms", "vs our f32", "vs best peer's f32", "Typical error", "Largest error"],
            rows,
        )
    )


if __name__ == "__main__":
    main()
