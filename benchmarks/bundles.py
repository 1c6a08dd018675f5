"""Measures bundles and generated libraries.

    python bundles.py start ZOO          the time to a first answer, from the command and from Python
    python bundles.py matmul             tfcompile's matmul benchmark, against tfcompile and XLA's JIT
    python bundles.py upstream CHECKOUT  tfcompile's test graphs in a checkout of TensorFlow

The last two need a C++ compiler, and libferroflow_c beside the command.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from ahead import matmul, start, upstream


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["start", "matmul", "upstream"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "target/release/ferroflow")
    args = parser.parse_args()
    if (args.folder is None) != (args.job == "matmul"):
        parser.error("`start` and `upstream` take a folder, and `matmul` none")
    with tempfile.TemporaryDirectory() as folder:
        binary, scratch = args.binary.resolve(), Path(folder)
        if args.job == "upstream":
            return 0 if upstream.check(binary, args.folder, scratch) else 1
        if args.job == "start":
            start.measure(binary, args.folder, scratch)
        else:
            matmul.measure(binary, scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
