"""Runs conformance cases through the `ferroflow` command and compares with TensorFlow's answers.

    python check.py CASES [--only TEXT] [--binary PATH] [--at-least FRACTION] [--via FORM] [-- MORE RUN FLAGS]

With --via, each model is first exported or compiled to that form, and the result is run.
`--via tflite` takes the conversion that an earlier race left beside the case.

A case is `refused` when the command exits with status 1 and a message, which is a gap.
`wrong` and `crashed` are faults: any of them fails the check, whatever the pass rate.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import cases

SECONDS_PER_REQUEST = 60


class Verdict(NamedTuple):
    kind: Literal["passed", "refused", "wrong", "crashed"]
    detail: str = ""


def commands(case: cases.Case, name: str, binary: str, via: str | None, scratch: Path) -> list[list[str]]:
    """What to run for one request. The last command writes `scratch`/response.pb."""
    source = [str(case.model_path), *(["--tags", ",".join(case.tags)] if case.model_path.is_dir() else [])]
    exchange = [
        "--request",
        str(case.folder / f"{name}.request.pb"),
        "--response",
        str(scratch / "response.pb"),
    ]
    if via is None:
        return [[binary, "run", *source, *exchange]]
    if via == "tflite":
        return [[binary, "run", str(case.folder / "race/tflite/model.tflite"), *exchange]]
    if not case.model_path.is_dir():
        request = case.request(name)
        source += [f"--feed={key}" for key in sorted(request.inputs)]
        source += [f"--fetch={key}" for key in request.output_filter]
    file = str(scratch / ("model.ffb" if via == "bundle" else "model.mlir"))
    make = ["compile", *source] if via == "bundle" else ["export", *source, "--to", via]
    return [[binary, *make, "-o", file], [binary, "run", file, *exchange]]


def judge_commands(case: cases.Case, name: str, lines: list[list[str]], response: Path) -> Verdict:
    for command in lines:
        try:
            done = subprocess.run(command, capture_output=True, timeout=SECONDS_PER_REQUEST, check=False)
        except subprocess.TimeoutExpired:
            return Verdict("crashed", f"no answer in {SECONDS_PER_REQUEST} s")
        message = " ".join(done.stderr.decode(errors="replace").split())
        if done.returncode == 1 and message and "panicked" not in message:
            return Verdict("refused", message[:200])
        if done.returncode != 0:
            return Verdict("crashed", f"status {done.returncode}: {message[:200]}")
    if not response.exists():
        return Verdict("crashed", "status 0, but no response")
    departure = cases.difference(cases.read_outputs(response), case.expected(name), case.tolerance)
    return Verdict("wrong", departure) if departure else Verdict("passed")


def judge_request(case: cases.Case, name: str, binary: str, via: str | None, flags: list[str]) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        *before, last = commands(case, name, binary, via, Path(scratch))
        return judge_commands(case, name, [*before, last + flags], Path(scratch, "response.pb"))


def judge(case: cases.Case, binary: str, via: str | None, flags: list[str]) -> Verdict:
    """The worst verdict over the case's requests."""
    verdicts = [judge_request(case, name, binary, via, flags) for name in case.request_names()]
    return max(verdicts, key=lambda v: ["passed", "refused", "crashed", "wrong"].index(v.kind))


def main() -> int:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="case names, parts of them, or ops")
    parser.add_argument("--binary", default="target/release/ferroflow")
    parser.add_argument("--at-least", type=float, default=1.0, help="share of cases that must pass")
    parser.add_argument("--via", choices=["tf-executor", "tf", "mlrt", "stablehlo", "bundle", "tflite"])
    args = parser.parse_args(words[:split])

    def name(case: cases.Case) -> str:
        return str(case.folder.relative_to(args.cases))

    chosen = [
        case
        for case in cases.find(args.cases)
        if not args.only or any(text in name(case) or text in case.ops for text in args.only)
    ]
    if not chosen:
        parser.error(f"no cases under {args.cases}")
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(lambda case: judge(case, args.binary, args.via, words[split + 1 :]), chosen))

    for case, verdict in zip(chosen, verdicts, strict=True):
        if verdict.kind != "passed":
            print(f"{verdict.kind:8}{name(case)}: {verdict.detail}")
    proven = {op for case, v in zip(chosen, verdicts, strict=True) if v.kind == "passed" for op in case.ops}
    blocking = Counter(op for case in chosen for op in case.ops if op not in proven)
    if blocking:
        print("ops in no passing case:", ", ".join(f"{op} ({n})" for op, n in blocking.most_common(40)))
    count = Counter(v.kind for v in verdicts)
    print(
        f"{count['passed']} of {len(chosen)} passed, {count['refused']} refused, "
        f"{count['wrong']} wrong, {count['crashed']} crashed"
    )
    faults = count["wrong"] + count["crashed"]
    return 0 if not faults and count["passed"] >= args.at_least * len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
