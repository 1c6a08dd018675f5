"""Runs upstream's own MLIR test files through the `ferroflow` command.

    python upstream.py SUITE SOURCES [--binary PATH] [--at-least FRACTION]

SOURCES holds three checkouts, named `tensorflow`, `runtime` (tensorflow/runtime) and `stablehlo`.
Each section between `// -----` lines counts once. Error texts are ours to word: where upstream
expects an error, any refusal that names a line will do.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

MLIR = "tensorflow/tensorflow/compiler/mlir"
RUNTIME = "runtime/mlir_tests"
TESTDATA = "stablehlo/stablehlo/testdata"
FILE_CHECK = "FileCheck-14"  # In Debian's llvm-14-tools.

Trial = Callable[[str], str | None]
"""Takes the binary, and says what went wrong, if anything."""


def call(binary: str, verb: str, text: str, *flags: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(text)
        file.flush()
        command = [binary, verb, file.name, *flags]
        try:
            return subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=60, check=False
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, -1, "", "no answer in 60 s")


def failure(done: subprocess.CompletedProcess[str]) -> str | None:
    return f"status {done.returncode}: {done.stderr}" if done.returncode else None


def file_check(text: str, output: str) -> str | None:
    if not re.search(r"CHECK[-A-Z0-9]*:", text):
        return None
    with tempfile.NamedTemporaryFile("w") as checks:
        checks.write(text)
        checks.flush()
        command = [FILE_CHECK, checks.name]
        return failure(subprocess.run(command, input=output, capture_output=True, text=True, check=False))


def respelled(text: str) -> str:
    """The same program without comments and with other names for its values."""

    def respell(token: re.Match[str]) -> str:
        return {'"': token[0], "/": "", "%": f"%renamed_{token[0][1:]}"}[token[0][0]]

    return re.sub(r'"(?:\\.|[^"\\\n])*"|//.*|%[\w$.]+', respell, text)


def transforms(text: str, passes: str, binary: str) -> str | None:
    done = call(binary, "opt", respelled(text), *(["--passes", passes] if passes else []))
    if "expected-error" in text:
        refused = done.returncode == 1 and re.search(r"\.mlir:\d+", done.stderr)
        return None if refused else f"status {done.returncode}, expected an error at a line"
    remarks = re.findall(r"expected-remark.*\{\{(.*)\}\}", text)
    missing = [remark for remark in remarks if done.stderr.count(remark) < remarks.count(remark)]
    return failure(done) or (f"no remark {missing[0]}" if missing else file_check(text, done.stdout))


def round_trips(text: str, binary: str) -> str | None:
    first = call(binary, "opt", text)
    ops = re.findall(r'"(tf\.[A-Z]\w+)"\(', respelled(text))
    if lost := [op for op in ("func", *ops) if op not in first.stdout]:
        return failure(first) or f"{lost[0]} was lost"
    for how, other in (("read back", first.stdout), ("respelled", respelled(text))):
        if call(binary, "opt", other).stdout != first.stdout:
            return f"prints differently when {how}"
    return failure(first)


def prints(text: str, flags: tuple[str, ...], binary: str) -> str | None:
    done = call(binary, "exec", respelled(text), *flags)
    crash = failure(done) if done.returncode not in (0, 1) else None
    return crash or file_check(text, done.stdout)


def checks_itself(text: str, binary: str) -> str | None:
    return failure(call(binary, "exec", text))


def fails_when_altered(text: str, op: str, binary: str) -> str | None:
    done = call(binary, "exec", text.replace(f"stablehlo.{op} ", "stablehlo.negate "))
    return None if done.returncode == 1 and "check." in done.stderr else "a failed check went unreported"


def sections(root: Path, pattern: str) -> Iterator[tuple[str, str]]:
    paths = sorted(root.glob(pattern))
    if not paths:
        sys.exit(f"nothing matches {root / pattern}")
    for path in paths:
        for index, text in enumerate(re.split(r"^// -----\s*$", path.read_text(), flags=re.MULTILINE)):
            if re.search(r"^\s*(func\.func|tfr\.func|module)", text, re.MULTILINE):
                yield f"{path.name}#{index}", text


def through(passes: dict[str, str], root: Path) -> Iterator[tuple[str, Trial]]:
    for pattern, names in passes.items():
        for name, text in sections(root, pattern):
            yield name, partial(transforms, text, names)


VERIFIER = {f"{MLIR}/tensorflow/tests/tf_executor_ops_invalid.mlir": ""}
PASSES = {
    f"{MLIR}/tensorflow/tests/graph_pruning.mlir": "tf-executor-graph-pruning",
    f"{MLIR}/tensorflow/tests/tf-executor-to-functional.mlir": "tf-executor-to-functional-conversion",
    f"{MLIR}/tfrt/tests/mlrt/parallelization.mlir": "tf-mlrt-parallelization",
    f"{MLIR}/tfrt/tests/mlrt/while_to_map_fn.mlir": "tf-mlrt-while-to-map-fn",
    f"{MLIR}/tfrt/tests/mlrt/assign_op_key.mlir": "tf-mlrt-assign-op-key",
    f"{MLIR}/tfrt/tests/mlrt/fuse_mlrt_ops.mlir": "tf-mlrt-fuse",
    f"{MLIR}/tfrt/tests/tf_to_corert/insert_fallback_tensor_copy.mlir": "tfrt-insert-fallback-tensor-copy",
    f"{RUNTIME}/compiler/stream_analysis.mlir": "tfrt-print-stream",
}
TFR = {
    f"{MLIR}/tfr/tests/control_flow.mlir": "tfr-decompose",
    f"{MLIR}/tfr/tests/end2end.mlir": "tfr-decompose,tfr-raise-to-tf,canonicalize",
    f"{MLIR}/tfr/tests/ops.mlir": "",
}


def syntax(root: Path) -> Iterator[tuple[str, Trial]]:
    files = ["tfrt/tests/mlrt/*.mlir", "tfrt/tests/tf_to_corert/*.mlir", "tf2xla/tests/legalize-tf.mlir"]
    files += [f"tensorflow/tests/{name}.mlir" for name in ("tf_executor_ops", "decompose_resource_ops")]
    files += [f"quantization/tensorflow/tests/*{name}*.mlir" for name in ("save", "restore")]
    for pattern in files:
        for name, text in sections(root, f"{MLIR}/{pattern}"):
            if "expected-error" not in text:
                yield name, partial(round_trips, text)


def programs(root: Path) -> Iterator[tuple[str, Trial]]:
    one, two = ("--threads", "1"), ("--threads", "2")
    files: dict[str, list[tuple[str, ...]]] = {
        f"{RUNTIME}/basic_kernels/control_flow.mlir": [one, two],
        f"{RUNTIME}/basic_kernels/float_kernels.mlir": [one],
        f"{RUNTIME}/basic_kernels/parallel.mlir": [one, two],
        f"{RUNTIME}/bef_executor/concurrent.mlir": [one, two],
        f"{RUNTIME}/bef_executor/init.mlir": [
            ("--init-function", "__init__", "--functions", "print_hello,print_bye")
        ],
        f"{RUNTIME}/core_runtime/const_tensor.mlir": [one],
        f"{RUNTIME}/core_runtime/op_handler.mlir": [one],
        f"{MLIR}/tfrt/tests/tfrt_fallback/tf_delegate.mlir": [one],
        f"{MLIR}/tfrt/tests/tfrt_fallback/fallback.mlir": [
            ("--init-function", "register_op_handlers_kernel")
        ],
    }
    for path, runs in files.items():
        for flags in runs:
            yield f"{Path(path).name} {' '.join(flags)}", partial(prints, (root / path).read_text(), flags)


def stablehlo(folder: str, altered: dict[str, str], root: Path) -> Iterator[tuple[str, Trial]]:
    for name, text in sections(root, f"{folder}/*.mlir"):
        if "RUN-DISABLED" not in text:
            yield name, partial(checks_itself, text)
    for file, op in altered.items():  # One file for each kind of check.
        name, text = next(sections(root, f"{folder}/{file}"))
        yield f"{name}, altered", partial(fails_when_altered, text, op)


SUITES: dict[str, Callable[[Path], Iterator[tuple[str, Trial]]]] = {
    "syntax": syntax,
    "verifier": partial(through, VERIFIER),
    "passes": partial(through, PASSES),
    "programs": programs,
    "tfr": partial(through, TFR),
    "stablehlo": partial(
        stablehlo,
        TESTDATA,
        {
            "abs_float32_20_20.mlir": "abs",
            "abs_int32_20_20.mlir": "abs",
            "cos_complex64_20_20.mlir": "cosine",
        },
    ),
    "quantized": partial(stablehlo, f"{TESTDATA}/quantized", {"abs_shape_float32_20_20_qi8.mlir": "abs"}),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--binary", default="target/release/ferroflow")
    parser.add_argument("--at-least", type=float, default=1.0, help="share that must pass")
    args = parser.parse_args()

    trials = list(SUITES[args.suite](args.sources))
    with ThreadPoolExecutor(2) as pool:
        faults = list(pool.map(lambda trial: trial[1](args.binary), trials))
    failed = [
        (name, " ".join(fault.split())) for (name, _), fault in zip(trials, faults, strict=True) if fault
    ]
    for name, fault in failed:
        print(f"{name}: {fault[:200]}")
    passed = len(trials) - len(failed)
    print(f"{args.suite}: {passed} of {len(trials)} passed")
    blind = any(name.endswith("altered") for name, _ in failed)
    return 0 if passed >= args.at_least * len(trials) and not blind else 1


if __name__ == "__main__":
    sys.exit(main())
