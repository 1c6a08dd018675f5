"""The C library and generated sources, with a C and a C++ compiler, CMake and valgrind."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ["FERROFLOW_BINARY"]).resolve()
BUILT, FIXTURES = BINARY.parents[1] / "library", ROOT / "tests/fixtures"
STRICT = ["-g", "-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread"]
SHARED = [f"-L{BUILT}", f"-Wl,-rpath,{BUILT}", "-lferroflow_c"]
# The pool's threads outlive main, so what they hold is only possibly lost.
VALGRIND = [
    "valgrind",
    "-q",
    "--error-exitcode=9",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect",
]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def program(library, source, link=SHARED):
    """Builds a C++ source with a generated library."""
    built, embedded = library / "program", library / "bundle.o"
    run("cc", "-std=c99", *STRICT, "-c", library / f"{library.name}.c", "-o", embedded)
    run("c++", "-std=c++11", *STRICT, f"-I{library}", source, embedded, *link, "-o", built)
    return built


def test_the_library_is_small_and_has_no_compiler(tmp_path):
    library = BUILT / "libferroflow_c.so"
    run("strip", library, "-o", tmp_path / "stripped.so")
    assert (tmp_path / "stripped.so").stat().st_size <= 12e6
    symbols = run("nm", "--demangle", library)
    assert "ferroflow_runtime::" in symbols
    assert not [
        name
        for name in ("ferroflow_compiler", "ferroflow_ir::verify", "framework::builder")
        if name in symbols
    ]
    assert all(" ff_" in line for line in run("nm", "-D", "--defined-only", library).splitlines())


def test_the_c_api_passes_under_valgrind(tmp_path):
    run(BINARY, "compile", FIXTURES / "state/shop", "-o", tmp_path / "shop.ffb")
    headers = f"-I{ROOT}/crates/bundle/include"
    run("cc", "-std=c99", *STRICT, headers, ROOT / "tests/c/api.c", *SHARED, "-o", tmp_path / "api")
    run(*VALGRIND, tmp_path / "api", tmp_path / "shop.ffb")


@pytest.mark.parametrize("link", [SHARED, [BUILT / "libferroflow_c.a", "-ldl"]], ids=["shared", "static"])
def test_the_class_gives_tensorflows_answers(tmp_path, link):
    graphs, library = FIXTURES / "tfcompile", tmp_path / 'odd "folder"\\/graph'
    flags = ["--config", graphs / "config.pbtxt", "--checkpoint", graphs / "v1.ckpt", "--emit=library"]
    run(BINARY, "compile", graphs / "graph.pb", *flags, "-o", library)
    printed = run(*VALGRIND, program(library, ROOT / "tests/c/class.cc", link))
    assert json.loads(printed) == json.loads((graphs / "answers.json").read_text())["outputs"]


@pytest.mark.parametrize("signature", ["odd_names", "wide"])
def test_the_generated_test_passes_on_another_instruction_set(tmp_path, signature):
    library = tmp_path / "toolbox"
    run(
        BINARY,
        "compile",
        FIXTURES / "interfaces/toolbox",
        "--signature",
        signature,
        "--emit=library",
        "-o",
        library,
    )
    test = program(library, library / "toolbox_test.cc")
    assert run(*VALGRIND, test, env=os.environ | {"FERROFLOW_ISA": "portable"}) == "PASSED\n"


def test_the_cmake_example(tmp_path):
    run("cmake", "-S", ROOT / "examples/cmake", "-B", tmp_path, f"-DFERROFLOW_ROOT={BINARY.parent}")
    run("cmake", "--build", tmp_path)
    assert "100% tests passed" in run("ctest", cwd=tmp_path)
    assert (
        run(tmp_path / "name_colours") == run(*VALGRIND, tmp_path / "name_colours_in_c") == "orange\nblue\n"
    )
    assert "Mean with 25% trimmed" in run(tmp_path / "colours_benchmark", "0.05")


def test_the_rust_example():
    folder = ROOT / "examples/embedded"
    shutil.copy(ROOT / "Cargo.lock", folder)
    options = {"cwd": folder, "env": os.environ | {"FERROFLOW": str(BINARY)}}
    run("cargo", "clippy", "--quiet", "--", "-Dwarnings", **options)
    assert run("cargo", "run", "--quiet", **options) == "orange\nblue\n"
