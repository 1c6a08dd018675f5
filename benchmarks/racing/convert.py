"""Converts a case's model for the engines that need it, once, in a process of its own.

`python -m racing.convert CONVERSION CASE OUT` is that process.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import onnx
import tensorflow as tf
from onnx.helper import make_attribute, make_node, make_tensor

from cases import Case
from racing.worker import ROOT, Failure, summary

TIMEOUT = 600
ONNX_OPSET = 18
ONNX_EXTENSIONS = "ai.onnx.contrib"


def cache_of(case: Case) -> Path:
    return case.folder.resolve() / "race"


def signature_of(case: Case) -> str:
    (signature,) = {case.request(name).model_spec.signature_name for name in case.request_names()}
    return signature


def input_shapes(case: Case, request: str) -> dict[str, list[int]]:
    return {key: [dim.size for dim in x.tensor_shape.dim] for key, x in case.request(request).inputs.items()}


def patch_onnx(graph: onnx.GraphProto) -> None:
    """Mends what a determined user of tf2onnx would.

    It lacks Log1p and Erfc, assumes an en_US locale, and turns a split at whitespace into one at characters.
    """
    empty = {tensor.name for tensor in graph.initializer if tensor.string_data == [b""]}
    nodes = []
    for node in graph.node:
        if node.op_type == "StringNormalizer":
            node.attribute.append(make_attribute("locale", "C.UTF-8"))
        if node.op_type == "StringSplit" and node.input[1] in empty:
            space, skip_empty = node.input[1:] = f"{node.name}/space", f"{node.name}/skip_empty"
            graph.initializer.append(make_tensor(space, onnx.TensorProto.STRING, [1], [b" "]))
            graph.initializer.append(make_tensor(skip_empty, onnx.TensorProto.BOOL, [1], [True]))
        if node.op_type not in ("Log1p", "Erfc"):
            nodes.append(node)
            continue
        (x,), (y,) = node.input, node.output
        one, inner = f"{y}/one", f"{y}/inner"
        nodes.append(make_node("Constant", [], [one], value_float=1.0))
        if node.op_type == "Log1p":
            nodes += [make_node("Add", [x, one], [inner]), make_node("Log", [inner], [y])]
        else:
            nodes += [make_node("Erf", [x], [inner]), make_node("Sub", [one, inner], [y])]
    graph.ClearField("node")
    graph.node.extend(nodes)


def to_onnx(case: Case, out: Path) -> None:
    """Writes model.onnx, and REQUEST.onnx with the shapes of each request."""
    import tf2onnx.convert

    sys.argv = [
        *("tf2onnx", "--saved-model", str(case.model_path), "--tag", ",".join(case.tags)),
        *("--signature_def", signature_of(case), "--output", str(out / "model.onnx")),
        *("--opset", str(ONNX_OPSET), "--extra_opset", f"{ONNX_EXTENSIONS}:1"),
    ]
    tf2onnx.convert.main()
    model = onnx.load(out / "model.onnx")
    patch_onnx(model.graph)
    onnx.save(model, out / "model.onnx")
    if any(node.domain == ONNX_EXTENSIONS for node in model.graph.node):
        (out / "needs-extensions").touch()
    for request in case.request_names():
        shapes = input_shapes(case, request)
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
                dim.dim_value = size
        onnx.save(model, out / f"{request}.onnx")


def to_openvino(case: Case, out: Path) -> None:
    import openvino as ov

    ov.save_model(ov.convert_model(str(case.model_path)), out / "model.xml", compress_to_fp16=False)


def to_openvino_with_tokenizers(case: Case, out: Path) -> None:
    import openvino_tokenizers  # noqa: F401  (registers the string ops)

    to_openvino(case, out)


def to_tflite(case: Case, out: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(case.model_path), [signature_of(case)], set(case.tags)
    )
    (out / "model.tflite").write_bytes(converter.convert())


def to_tflite_fixed(case: Case, out: Path) -> None:
    """Writes REQUEST.tflite with the shapes of each request, which lets XNNPACK take more of the graph."""
    model = tf.saved_model.load(str(case.model_path), case.tags)
    signature = model.signatures[signature_of(case)]
    for request in case.request_names():
        shapes = input_shapes(case, request)
        specs = {
            key: tf.TensorSpec(shapes[key], spec.dtype, key)
            for key, spec in signature.structured_input_signature[1].items()
        }
        function = tf.function(lambda **inputs: signature(**inputs)).get_concrete_function(**specs)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], model)
        (out / f"{request}.tflite").write_bytes(converter.convert())


CONVERSIONS: dict[str, Callable[[Case, Path], None]] = {
    "onnx": to_onnx,
    "openvino": to_openvino,
    "openvino-tokenizers": to_openvino_with_tokenizers,
    "tflite": to_tflite,
    "tflite-fixed": to_tflite_fixed,
}


def converted(case: Case, conversion: str, environment: Mapping[str, str]) -> Path:
    """The folder of a conversion, made on first use. A failure is remembered too, and raised."""
    out = cache_of(case) / conversion
    failed, log, scratch = (out.with_suffix(suffix) for suffix in (".failed", ".log", ".partial"))
    if not out.exists() and not failed.exists():
        scratch.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", __name__, conversion, str(case.folder.resolve()), str(scratch)]
        try:
            with log.open("w") as output:
                process = subprocess.run(
                    command,
                    cwd=ROOT,
                    check=False,
                    env={**os.environ, **environment},
                    stdout=subprocess.PIPE,
                    stderr=output,
                    text=True,
                    timeout=TIMEOUT,
                )
            if process.returncode == 0:
                scratch.rename(out)
            else:
                failed.write_text(process.stdout.rstrip().rpartition("\n")[2] or f"exit {process.returncode}")
        except subprocess.TimeoutExpired:
            failed.write_text(f"not done in {TIMEOUT} s")
        shutil.rmtree(scratch, ignore_errors=True)
    if not out.exists():
        raise Failure(f"conversion: {failed.read_text()}")
    return out


if __name__ == "__main__":
    name, folder, target = sys.argv[1:]
    try:
        CONVERSIONS[name](Case.read(Path(folder)), Path(target))
    except Exception as error:
        print(summary(error))
        raise
