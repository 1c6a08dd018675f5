"""Checks our MLIR text against TensorFlow, in both directions.

TensorFlow's parser must accept each file named on the command line, and those in `programs/`, which are just
what we print, unless they use a dialect that its wheel lacks.
`--record` rewrites `printed_by_tensorflow.mlir`, which the Rust tests read.
"""

import argparse
from pathlib import Path

import tensorflow as tf

HERE = Path(__file__).parent
OTHER_DIALECTS = {"mhlo.mlir", "runtimes.mlir", "tfrt.mlir"}


def sample_graph() -> tf.Graph:
    tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        tf.compat.v1.while_loop(lambda i: i < 3, lambda i: i + 1, [0])
        tf.compat.v1.Variable(1.0, use_resource=False)
        tf.constant([index % 3 == 0 for index in range(110)], name="flags")
        tf.constant([index / 7 for index in range(110)], name="sevenths")
        tf.constant([0.1, 1e-45, 16777216.0, float("-inf")], name="edges")
        tf.constant(['a"\n', "é"], name="words")
        tf.constant([1 + 2j], tf.complex64, name="complex")
        tf.constant([(1,), (2,)], tf.qint8)
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--record", action="store_true")
    args = parser.parse_args()
    if args.record:
        text = tf.mlir.experimental.convert_graph_def(sample_graph().as_graph_def(), "", show_debug_info=True)
        (HERE / "printed_by_tensorflow.mlir").write_text(text)
    programs = [path for path in sorted(HERE.glob("programs/*.mlir")) if path.name not in OTHER_DIALECTS]
    for path in [*programs, *args.files]:
        print(path)
        tf.mlir.experimental.run_pass_pipeline(path.read_text(), "")


if __name__ == "__main__":
    main()
