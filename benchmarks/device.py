"""Checks the zoo on a device, and times resnet50 and bert against JAX running their StableHLO on it.

pip install 'jax[cuda13]' && python device.py ZOO
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.extend
import numpy as np

import cases
import ferroflow
from scheduling import medians

MAX_RATIO = 1.1


def in_jax(case: cases.Case, inputs: cases.Tensors, binary: Path) -> Callable[[], object]:
    """It takes and gives NumPy arrays, as we do."""
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    with tempfile.NamedTemporaryFile("r", suffix=".mlir") as file:
        export = ["export", str(case.model_path), "--signature=serving_default", "--to=stablehlo", *shapes]
        subprocess.run([binary, *export, "-o", file.name], check=True)
        text = Path(file.name).read_text()
    backend = jax.extend.backend.get_backend()
    executable = backend.compile_and_load(text, backend.local_devices()[:1])
    arguments = [inputs[name] for name in sorted(inputs)]
    return lambda: [np.asarray(y) for y in executable.execute(jax.device_put(arguments))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--binary", type=Path, default="target/release/ferroflow")
    args, failures = parser.parse_args(), 0
    for case in cases.find(args.zoo):
        model = ferroflow.load(case.model_path, case.tags, device=args.device, placement="all")
        for name in case.request_names():
            request = case.request(name)
            inputs = cases.arrays(request.inputs)
            call = partial(model.signatures[request.model_spec.signature_name or "serving_default"], **inputs)
            verdict = cases.difference(call(), case.expected(name), case.tolerance)
            failures += verdict is not None
            if verdict is None and case.folder.name in ("resnet50", "bert"):
                ours, theirs = medians(call, in_jax(case, inputs, args.binary))
                failures += ours > MAX_RATIO * theirs
                verdict = f"passed in {ours * 1e3:.2f} ms, {ours / theirs:.2f}x JAX's time on {jax.default_backend()}"
            print(case.folder.name, name, verdict or "passed", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
