"""Products of two square arguments: against tfcompile's class in C++, and against XLA's JIT from Python."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

import ferroflow
from ahead.library import generate, linked, run
from scheduling import medians

SIZES = [1, 2, 3, 4, 8, 12, 16, 32, 50, 64, 128, 256, 300, 512, 1024]
WHEEL = Path(tf.__file__).parent
RUNTIME = [
    "tensorflow/compiler/tf2xla/allocator.cc",
    "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.cc",
    "xla/backends/cpu/runtime/dot_lib_f32.cc",
    "xla/backends/cpu/runtime/rng_state_lib.cc",
    "xla/executable_run_options.cc",
]
# In a process of its own, since the JIT must keep the fusions that tfcompile cannot emit.
TFCOMPILE = """
import os, sys
os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
from tensorflow.python._pywrap_tfcompile import Compile
os.chdir(sys.argv[1])
for n in sys.argv[3:]:
    Compile(graph="graph.pb", config=f"{n}.pbtxt", target_triple="x86_64-pc-linux", target_cpu=sys.argv[2],
            cpp_class=f"Theirs{n}", entry_point=f"theirs{n}", out_header=f"theirs{n}.h", out_function_object=f"f{n}.o",
            out_metadata_object=f"m{n}.o", out_constant_buffers_object=f"c{n}.o")
"""


def in_cpp(binary: Path, scratch: Path) -> list[list[float]]:
    with tf.Graph().as_default() as graph:
        tf.matmul(*(tf.compat.v1.placeholder(tf.float32, name=name) for name in "xy"), name="z")
    (scratch / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    flags: list[str | Path] = [
        "-std=c++17",
        "-O3",
        "-march=native",
        "-DNDEBUG",
        "-w",
        "-pthread",
        f"-I{scratch}",
        f"-I{WHEEL}/include",
    ]
    for size in SIZES:
        shape, config = (
            f"shape {{ dim {{ size: {size} }} dim {{ size: {size} }} }}",
            scratch / f"{size}.pbtxt",
        )
        feeds = "".join(f'feed {{ id {{ node_name: "{name}" }} {shape} }}\n' for name in "xy")
        config.write_text(feeds + 'fetch { id { node_name: "z" } }\n')
        flags += generate(binary, scratch / "graph.pb", config, scratch / f"ours{size}")
    cpu = run("c++", "-march=native", "-Q", "--help=target").decode().split("-march=")[1].split()[0]
    run(sys.executable, "-c", TFCOMPILE, scratch, cpu, *map(str, SIZES))
    includes = "".join(f'#include "theirs{size}.h"\n#include "ours{size}.hpp"\n' for size in SIZES)
    (scratch / "classes.h").write_text(
        f"{includes}#define SIZES {' '.join(f'COMPARE({size})' for size in SIZES)}\n"
    )
    sources = [
        Path(__file__).with_name("matmul.cc"),
        *(WHEEL / "xla_aot_runtime_src" / file for file in RUNTIME),
    ]
    libraries = [*linked(binary.parent, "libferroflow_c.so"), *linked(WHEEL, "libtensorflow_framework.so.2")]
    run("c++", *sources, *scratch.glob("*.o"), *flags, *libraries, "-o", scratch / "matmul")
    return [[float(word) for word in line.split()[1:]] for line in run(scratch / "matmul").splitlines()]


def in_python(size: int, scratch: Path) -> list[float]:
    v1, x = tf.compat.v1, np.random.default_rng(0).random((size, size), np.float32)
    with tf.Graph().as_default():
        feeds = [v1.placeholder(tf.float32, x.shape) for _ in range(2)]
        product = tf.function(lambda a, b: a @ b, jit_compile=True, autograph=False)(*feeds)
        threads = len(os.sched_getaffinity(0))
        session = v1.Session(
            config=v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1)
        )
    options = config_pb2.CallableOptions(feed=[feed.name for feed in feeds], fetch=[product.name])
    theirs = session._make_callable_from_options(options)
    ours = ferroflow.load(scratch / f"ours{size}/ours{size}.ffb").signatures["serving_default"]
    return [
        1e6 * seconds
        for seconds in medians(partial(theirs, x, x), partial(ours, {"x:0": x, "y:0": x}), rounds=7)
    ]


def measure(binary: Path, scratch: Path) -> None:
    print(
        "| Size | C++: tfcompile, µs | Ferroflow, µs | Ratio | Python: XLA, µs | Ferroflow, µs | Ratio |\n|--:|--:|--:|--:|--:|--:|--:|"
    )
    for size, compiled in zip(SIZES, in_cpp(binary, scratch), strict=True):
        cells = [
            f"{theirs:.4g} | {ours:.4g} | {theirs / ours:.2f}x"
            for theirs, ours in (compiled, in_python(size, scratch))
        ]
        print(f"| {size} | {' | '.join(cells)} |", flush=True)
