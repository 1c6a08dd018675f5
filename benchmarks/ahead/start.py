"""The time from a process's start to its first answer, with files in the page cache."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

import cases
from racing.engines import PRODUCT
from racing.heat import Rules, Runner, enter

COMMAND_ROUNDS, PYTHON_ROUNDS = 15, 5
PEERS = ["onnxruntime", "openvino", "litert"]
"""TensorFlow takes seconds to import, so it counts only where none of these runs a model."""


def seconds(command: list[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def cold_start(runner: Runner) -> float:
    """Of a fresh copy of the runner. Infinite if it gives no right answer."""
    fresh = Runner(runner.case, runner.engine, runner.setting, {"small": []}, runner.stand_in)
    with ExitStack() as stack:
        fresh.start({"small": cases.arrays(runner.case.request("small").inputs)}, 2, stack)
    return fresh.cold_start if fresh.cold_start and not fresh.faults else float("inf")


def in_python(case: cases.Case, bundle: Path) -> tuple[float, float, str]:
    """Our time, and the time and the name of the quickest peer, at any setting that has won a race."""
    rules = Rules(threads=2, rounds=0, turn=0, retune=False)
    peers = [runner for peer in PEERS for runner in enter(case, peer, rules)[0]] or enter(case, "tf", rules)[
        0
    ][:1]
    runners = [Runner(case, PRODUCT, "default", {}, bundle), *peers]
    first = [cold_start(runner) for runner in runners]
    # Only those that come near the quickest peer are timed again.
    runners = [
        runners[0],
        *(peer for peer, took in zip(peers, first[1:], strict=True) if took <= 1.5 * min(first[1:])),
    ]
    rounds = [
        [cold_start(runner) for runner in runners] for _ in range(PYTHON_ROUNDS if min(first[1:]) < 1 else 1)
    ]
    ours, *theirs = map(median, zip(*rounds, strict=True))
    return ours, *min(zip(theirs, (peer.engine for peer in runners[1:]), strict=True))


def measure(binary: Path, zoo: Path, scratch: Path) -> None:
    print(
        "| Model | Bundle, MB | Command: SavedModel, ms | Bundle, ms | Ratio | Python: bundle, ms | Quickest peer, ms |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for case in cases.find(zoo):
        bundle = scratch / f"{case.folder.name}.ffb"
        subprocess.run([binary, "compile", case.model_path, "-o", bundle], check=True)
        flags: list[str | Path] = ["--request", case.folder / "small.request.pb"]
        rounds = [
            [seconds([binary, "run", model, *flags]) for model in (case.model_path, bundle)]
            for _ in range(COMMAND_ROUNDS)
        ]
        saved, bundled = map(median, zip(*rounds, strict=True))
        ratios.append(bundled / saved)
        ours, theirs, peer = in_python(case, bundle)
        print(
            f"| {case.folder.name} | {bundle.stat().st_size / 1e6:.1f} | {saved * 1e3:.1f} | {bundled * 1e3:.1f} |",
            f"{ratios[-1]:.2f} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} ({peer}) |",
            flush=True,
        )
    print(f"| Geometric mean | | | | {geometric_mean(ratios):.2f} | | |")
