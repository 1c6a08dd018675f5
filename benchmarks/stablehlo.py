"""Checks and times StableHLO in both directions.

python stablehlo.py jax CASES            models from build_jax.py, against jax.jit
python stablehlo.py export ZOO NAME...   exports, run by jaxlib and by us again
python stablehlo.py ops CASES            of the cases that XLA compiles, those that survive an export
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
import tensorflow as tf
from jax.extend.backend import get_backend

import cases
import ferroflow
from check import Verdict, judge_commands
from racing.report import figure, table, times
from scheduling import medians
from zoo.from_jax import NETWORKS


def agree(got: cases.Tensors, want: cases.Tensors, case: cases.Case, who: str) -> None:
    if why := cases.difference(got, want, case.tolerance):
        sys.exit(f"{who} is wrong on {case.folder.name}: {why}")


def answer(function: Callable[..., Any], *arguments: Any) -> np.ndarray:
    return np.asarray(function(*arguments))


def against_jit(root: Path) -> None:
    """JAX gets its weights as arguments and as constants, and the faster counts."""
    rows, ratios = [], []
    for case in cases.find(root):
        seed = zlib.crc32(case.folder.name.encode())
        keras.utils.set_random_seed(seed)
        network = NETWORKS[case.folder.name](np.random.default_rng(seed))
        forms = [
            partial(jax.jit(network.apply), network.weights),
            jax.jit(partial(network.apply, network.weights)),
        ]
        function = ferroflow.load(case.model_path).signatures["serving_default"]
        for request in reversed(case.request_names()):
            inputs = cases.arrays(case.request(request).inputs)
            agree(function(**inputs), {"output_0": answer(forms[0], inputs["x"])}, case, "Ferroflow")
            calls = [partial(answer, form, inputs["x"]) for form in forms]
            *theirs, ours = medians(*calls, partial(function, **inputs), rounds=9, turn=0.1)
            ratios.append(min(theirs) / ours)
            rows.append(
                [
                    f"{case.folder.name} {request}",
                    figure(1e3 * min(theirs)),
                    figure(1e3 * ours),
                    times(ratios[-1]),
                ]
            )
    rows.append(["Geometric mean", "", "", times(geometric_mean(ratios))])
    print(table(["Request", "`jax.jit`, ms", "Ferroflow, ms", "Ratio"], rows))


def shape_flags(inputs: cases.Tensors) -> list[str]:
    return [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]


def in_jaxlib(text: str, arguments: list[np.ndarray]) -> list[np.ndarray]:
    backend = get_backend("cpu")
    executable = backend.compile_and_load(text, backend.devices()[:1])
    return [np.asarray(y) for y in executable.execute([jax.device_put(x) for x in arguments])]


def exports(root: Path, names: list[str], binary: str, file: Path) -> None:
    """jaxlib takes only fixed shapes. We also run the export whose batch is open."""
    jax.config.update("jax_enable_x64", True)
    rows = []
    for case in (cases.Case.read(root / name) for name in names):
        original = ferroflow.load(case.model_path).signatures["serving_default"]

        def reloaded(flags: list[str], model: Path = case.model_path) -> Any:
            command = [
                binary,
                "export",
                str(model),
                "--signature=serving_default",
                "--to=stablehlo",
                f"-o{file}",
            ]
            subprocess.run(command + flags, check=True)
            return ferroflow.load(file).signatures["serving_default"]

        with_open_batch = reloaded([])
        for request in reversed(case.request_names()):
            inputs, expected = cases.arrays(case.request(request).inputs), case.expected(request)
            fixed = reloaded(shape_flags(inputs))
            results = in_jaxlib(file.read_text(), [inputs[name] for name in fixed.inputs])
            agree(dict(zip(fixed.outputs, results, strict=True)), expected, case, "jaxlib")
            calls = [partial(function, **inputs) for function in (original, fixed, with_open_batch)]
            for call in calls:
                agree(call(), expected, case, "Ferroflow")
            first, *again = medians(*calls, rounds=9)
            rows.append(
                [f"{case.folder.name} {request}", figure(1e3 * first), *(times(t / first) for t in again)]
            )
    print(table(["Request", "Original, ms", "With fixed shapes", "With an open batch"], rows))


def xla_parameters(case: cases.Case) -> list[str] | None:
    """The types of the inputs that XLA does not take as constants, or None if it cannot compile the case."""
    request = case.request(case.request_names()[0])
    names = sorted(request.inputs)
    if any(proto.dtype == tf.string for proto in request.inputs.values()):
        return None  # XLA has no strings, and would crash.

    try:
        if case.model_path.is_dir():
            model = tf.saved_model.load(str(case.model_path), case.tags)
            signature = model.signatures[request.model_spec.signature_name]
            call = lambda *inputs: signature(**dict(zip(names, inputs, strict=True)))
        else:
            graph = tf.compat.v1.GraphDef.FromString(case.model_path.read_bytes())
            whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
            pruned = whole.prune(names, list(request.output_filter))
            call = lambda *inputs: pruned._call_flat(list(inputs), pruned.captured_inputs)
        protos = [request.inputs[name] for name in names]
        inputs = [tf.io.parse_tensor(proto.SerializeToString(), proto.dtype) for proto in protos]
        function = tf.function(call, jit_compile=True, autograph=False)
        function(*inputs)
        text = function.experimental_get_compiler_ir(*inputs)(stage="hlo")
    except (tf.errors.OpError, ValueError, TypeError, RuntimeError, KeyError, AttributeError):
        return None
    found = re.findall(r"= (\w+\[[\d,]*\])\S* parameter\((\d+)\)", text[text.index("ENTRY") :])
    return [ty for ty, _ in sorted(found, key=lambda parameter: int(parameter[1]))]


def all_parameters(every: dict[str, cases.Case]) -> Iterator[tuple[str, list[str] | None]]:
    """In another process, since XLA may crash."""
    start = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    pool = start()
    for key, case in every.items():
        try:
            yield key, pool.submit(xla_parameters, case).result()
        except BrokenExecutor:
            pool = start()
            yield key, None


def hlo_type(x: np.ndarray) -> str:
    kind = {"bool": "pred", "bfloat16": "bf16"}.get(x.dtype.name)
    return f"{kind or x.dtype.kind.replace('i', 's') + str(8 * x.itemsize)}[{','.join(map(str, x.shape))}]"


def constant_sets(inputs: cases.Tensors, parameters: list[str]) -> Iterator[list[str]]:
    """HLO does not name its parameters, so among inputs of one type the first may be them, or the last."""
    for step in (1, -1):
        wanted, constants = parameters[::step], []
        for name in sorted(inputs)[::step]:
            if wanted[:1] == [hlo_type(inputs[name])]:
                wanted.pop(0)
            else:
                constants.append(name)
        yield constants


def survives(case: cases.Case, name: str, parameters: list[str], binary: str) -> Verdict:
    inputs = cases.arrays(case.request(name).inputs)
    for constants in constant_sets(inputs, parameters):
        with tempfile.TemporaryDirectory() as scratch:
            request, file = case.request(name), f"{scratch}/model.mlir"
            export = [
                binary,
                "export",
                str(case.model_path),
                "--to=stablehlo",
                f"-o{file}",
                *shape_flags(inputs),
            ]
            if case.model_path.is_dir():
                export += [
                    f"--tags={','.join(case.tags)}",
                    f"--signature={request.model_spec.signature_name}",
                ]
            else:
                export += [f"--feed={key}" for key in inputs] + [
                    f"--fetch={key}" for key in request.output_filter
                ]
            for index, key in enumerate(constants):
                np.save(f"{scratch}/{index}.npy", inputs[key])
                export.append(f"--constant={key}=@{scratch}/{index}.npy")
                del request.inputs[key]
            Path(scratch, "request.pb").write_bytes(request.SerializeToString())
            run = [
                binary,
                "run",
                file,
                f"--request={scratch}/request.pb",
                f"--response={scratch}/response.pb",
            ]
            verdict = judge_commands(case, name, [export, run], Path(scratch, "response.pb"))
        if verdict.kind != "refused":
            break
    return verdict


def ops(root: Path, only: list[str], binary: str) -> None:
    """What XLA makes of each case is remembered in `xla.json`, since that takes minutes."""
    memo = root / "xla.json"
    every = {str(case.folder.relative_to(root)): case for case in cases.find(root)}
    if not memo.exists():
        memo.write_text(json.dumps(dict(all_parameters(every))))
    compiled = {
        key: parameters
        for key, parameters in json.loads(memo.read_text()).items()
        if parameters is not None and (not only or any(text in key for text in only))
    }

    def judge(key: str) -> Verdict:
        return survives(every[key], every[key].request_names()[0], compiled[key], binary)

    with ThreadPoolExecutor(2) as pool:
        verdicts = dict(zip(compiled, pool.map(judge, compiled), strict=True))
    for key, verdict in verdicts.items():
        if verdict.kind != "passed":
            print(f"{verdict.kind:8}{key}: {verdict.detail}")
    count = Counter(verdict.kind for verdict in verdicts.values())
    print(f"XLA compiles {len(compiled)} of {len(every)}: {dict(count)}")
    sys.exit(bool(count["wrong"] + count["crashed"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["jax", "export", "ops"])
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--binary", default="target/release/ferroflow")
    args = parser.parse_args()
    if args.what == "jax":
        against_jit(args.cases)
    elif args.what == "ops":
        ops(args.cases, args.names, args.binary)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            exports(args.cases, args.names, args.binary, Path(scratch, "model.mlir"))


if __name__ == "__main__":
    main()
