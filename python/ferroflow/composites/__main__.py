"""Prints the composites of a Python file as MLIR: `python -m ferroflow.composites ops.py > ops.mlir`."""

import argparse
import runpy
import sys

from ferroflow._errors import Error
from ferroflow.composites import to_mlir
from ferroflow.composites.declaration import declaration_of

parser = argparse.ArgumentParser(prog="python -m ferroflow.composites", description=__doc__)
parser.add_argument("file", help="it is run, as an import would run it")
path = parser.parse_args().file
try:
    functions = [value for value in runpy.run_path(path).values() if declaration_of(value)]
    if not functions:
        sys.exit(f"error: {path} has no function with the decorator @ferroflow.Composite")
    sys.stdout.write(to_mlir(functions))
except (Error, OSError, SyntaxError) as error:
    sys.exit(f"error: {error}")
