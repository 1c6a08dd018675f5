"""Generates libraries, and builds programs with them."""

import subprocess
from pathlib import Path


def run(*command: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(command, check=True, input=given, stdout=subprocess.PIPE).stdout


def generate(binary: Path, graph: Path, config: Path, folder: Path, *flags: str | Path) -> list[str | Path]:
    """Gives what a C++ compiler needs to build with the library."""
    run(binary, "compile", graph, "--config", config, *flags, "--emit=library", "-o", folder)
    run("cc", "-c", folder / f"{folder.name}.c", "-o", folder / "bundle.o")
    return [f"-I{folder}", folder / "bundle.o"]


def linked(folder: Path, library: str) -> list[str]:
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l:{library}"]
