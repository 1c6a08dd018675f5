"""Judges quantized and sparse models against LiteRT and ONNX Runtime.

python quantized.py files FILE.tflite...     whether each agrees with LiteRT
python quantized.py int8|bert|minilm|sparse ZOO --binary FERROFLOW
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import cases
import ferroflow
from scheduling import medians

Call = Callable[[], Any]
RNG = np.random.default_rng(0)
REFERENCE = OpResolverType.BUILTIN_REF


def litert(path: Path, inputs: list[np.ndarray], **options: Any) -> Call:
    interpreter = Interpreter(str(path), **{"num_threads": 2} | options)
    feeds = [(detail["index"], x) for detail, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    fetches = [detail["index"] for detail in interpreter.get_output_details()]
    for index, x in feeds:
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()

    def call() -> list[np.ndarray]:
        for index, x in feeds:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in fetches]

    return call


def ours(path: Path, *inputs: np.ndarray, **named: np.ndarray) -> Call:
    function = ferroflow.load(path, threads=2).signatures["serving_default"]
    return partial(function, **dict(zip(function.inputs, inputs, strict=False)), **named)


def gap(got: list[np.ndarray], wanted: list[np.ndarray]) -> float:
    """The worst error, as a share of its tensor's largest value or of its codes' range."""
    sizes = [255 if y.dtype.itemsize == 1 else np.abs(y).max() for y in wanted]
    return float(
        max(np.abs(x.astype(float) - y).max() / size for x, y, size in zip(got, wanted, sizes, strict=True))
    )


def agrees(path: Path) -> str:
    """It must be within 1e-4, or two steps, of one of LiteRT's sets of kernels, or as near as they are."""
    interpreter = Interpreter(str(path))
    inputs = [
        RNG.integers(-128, 128, d["shape"]).astype(d["dtype"])
        if d["dtype"] != np.float32
        else RNG.random(d["shape"], np.float32)
        for d in interpreter.get_input_details()
    ]
    theirs = []
    for resolver in (OpResolverType.AUTO, REFERENCE):
        with suppress(RuntimeError):
            theirs.append(litert(path, inputs, experimental_op_resolver_type=resolver)())
    if not theirs:
        return "LiteRT refuses it"
    got = list(ours(path, *inputs)().values())
    least, own = min(gap(got, outputs) for outputs in theirs), gap(theirs[0], theirs[-1])
    is_quantized = any(
        detail["quantization_parameters"]["scales"].size for detail in interpreter.get_tensor_details()
    )
    verdict = "agrees" if least <= max(2 / 255 if is_quantized else 1e-4, own) else "DIFFERS"
    return f"{verdict}: {least:.1e}; LiteRT's kernels differ by {own:.1e}"


def worst_step(path: Path, x: np.ndarray, scratch: Path) -> tuple[int, int]:
    """Cuts the model so that each op takes LiteRT's own inputs. Gives the count of ops and the worst error."""
    interpreter = Interpreter(
        str(path), experimental_op_resolver_type=REFERENCE, experimental_preserve_all_tensors=True
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph, model.signatureDefs = model.subgraphs[0], None
    graph.outputs = [op.outputs[0] for op in graph.operators]
    fed = [*graph.inputs, *graph.outputs]
    copies = {index: len(graph.tensors) + place for place, index in enumerate(fed)}
    graph.tensors += [graph.tensors[index] for index in fed]
    graph.inputs = list(copies.values())
    for op in graph.operators:
        op.inputs = [copies.get(index, index) for index in op.inputs]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (scratch / "cut.tflite").write_bytes(builder.Output())
    got = ours(scratch / "cut.tflite", *map(interpreter.get_tensor, fed))().values()
    pairs = zip(got, map(interpreter.get_tensor, graph.outputs), strict=True)
    return len(graph.outputs), int(np.ceil(max(np.abs(a.astype(float) - b).max() for a, b in pairs)))


def int8(zoo: Path, _: Path, scratch: Path) -> None:
    for name in ("mobilenet_v2", "resnet50"):
        case = cases.Case.read(zoo / name)
        small, large = (
            next(iter(cases.arrays(case.request(size).inputs).values())) for size in ("small", "large")
        )
        path = case.folder / "race/int8.tflite"
        if not path.exists():
            converter = tf.lite.TFLiteConverter.from_saved_model(str(case.model_path), ["serving_default"])
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda images=large: ([x[None]] for x in images)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(converter.convert())
        print(name, "ops, and the worst in steps:", *worst_step(path, small, scratch))
        for x in (small, large):
            own, theirs, floats = medians(
                ours(path, x), litert(path, [x]), ours(case.model_path, x), turn=0.3
            )
            print(
                f"{name} {len(x)}: {own * 1e3:.2f} ms, {theirs / own:.2f}x LiteRT, {floats / own:.2f}x float32"
            )


def with_onnx(model: Path, binary: Path, scratch: Path) -> tuple[Path, Any]:
    """The model quantized by us, and a session of it quantized by ONNX Runtime."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    subprocess.run([binary, "quantize", model, "-o", scratch / "int8"], check=True)
    convert = [sys.executable, "-m", "tf2onnx.convert", "--saved-model", str(model), "--opset", "18"]
    subprocess.run([*convert, "--output", scratch / "float.onnx"], check=True, capture_output=True)
    quantize_dynamic(scratch / "float.onnx", scratch / "int8.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return scratch / "int8", onnxruntime.InferenceSession(scratch / "int8.onnx", options)


def bert(zoo: Path, binary: Path, scratch: Path) -> None:
    case = cases.Case.read(zoo / "bert")
    path, session = with_onnx(case.model_path, binary, scratch)
    for size in ("small", "large"):
        inputs = dict(cases.arrays(case.request(size).inputs))
        own, theirs, floats = medians(
            ours(path, **inputs),
            partial(session.run, None, inputs),
            ours(case.model_path, **inputs),
            turn=0.3,
        )
        print(
            f"bert {size}: {own * 1e3:.2f} ms, {theirs / own:.2f}x ONNX Runtime's int8, {floats / own:.2f}x float32"
        )


def minilm(_: Path, binary: Path, scratch: Path) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    download = partial(hf_hub_download, "sentence-transformers/all-MiniLM-L6-v2")
    weights = load_file(download("model.safetensors"))

    def dense(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.tensordot(x, weights[f"{name}.weight"].T, 1) + weights[f"{name}.bias"]

    def norm(x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-12) * weights[f"{name}.LayerNorm.weight"] + weights[
            f"{name}.LayerNorm.bias"
        ]

    @tf.function(input_signature=[tf.TensorSpec([1, None], tf.int32, "ids")])
    def embed(ids: tf.Tensor) -> tf.Tensor:
        words, places, kinds = (
            weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        x = norm(
            tf.gather(words, ids) + tf.gather(places, tf.range(tf.shape(ids)[1])) + kinds[0], "embeddings"
        )
        for layer in (f"encoder.layer.{index}" for index in range(6)):
            q, k, v = (
                tf.transpose(tf.reshape(dense(x, f"{layer}.attention.self.{name}"), [-1, 12, 32]), [1, 0, 2])
                for name in ("query", "key", "value")
            )
            heads = tf.transpose(tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 32**0.5) @ v, [1, 0, 2])
            x = norm(
                x + dense(tf.reshape(heads, [1, -1, 384]), f"{layer}.attention.output.dense"),
                f"{layer}.attention.output",
            )
            inner = dense(x, f"{layer}.intermediate.dense")
            x = norm(
                x + dense(inner * 0.5 * (1 + tf.math.erf(inner / 2**0.5)), f"{layer}.output.dense"),
                f"{layer}.output",
            )
        return tf.nn.l2_normalize(tf.reduce_mean(x, 1), -1)

    tf.saved_model.save(tf.Module(), str(scratch / "float"), embed)
    path, session = with_onnx(scratch / "float", binary, scratch)
    tokenizer = Tokenizer.from_file(download("tokenizer.json")).compile()
    texts = (Path(__file__).parent.parent / "ARCHITECTURE.md").read_text().split(". ")[:200]
    requests = [np.trim_zeros(np.array(tokenizer.encode(text).ids, np.int32))[None] for text in texts]
    exact = np.concatenate([embed(ids) for ids in requests])
    function = ferroflow.load(path).signatures["serving_default"]
    engines = {
        "ours": lambda ids: function(ids)["output_0"],
        "ONNX Runtime": lambda ids: session.run(None, {"ids": ids})[0],
    }
    for name, engine in engines.items():
        cosines = (np.concatenate([engine(ids) for ids in requests]) * exact).sum(1)
        print(f"{name}: cosine with float32 {cosines.mean():.5f} on average, {cosines.min():.5f} at worst")


def sparse(_: Path, __: Path, scratch: Path) -> None:
    sizes = [784, 1024, 1024, 1024, 128]
    dense = [RNG.normal(size=shape).astype(np.float32) / 10 for shape in pairwise(sizes)]
    pruned = [w * np.repeat(RNG.random((len(w) // 4, w.shape[1])) < 0.1, 4, 0) for w in dense]
    for name, weights in (("dense", dense), ("sparse", pruned)):
        layers = partial(reduce, lambda x, w: tf.nn.relu(x @ w + w[0]), weights)
        function = tf.function(lambda x, layers=layers: layers(x)).get_concrete_function(
            tf.TensorSpec([None, sizes[0]])
        )
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
        converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY] if name == "sparse" else []
        (scratch / f"{name}.tflite").write_bytes(converter.convert())
    for rows in (1, 4, 16, 64, 256):
        x, path = RNG.random((rows, sizes[0]), np.float32), scratch / "sparse.tflite"
        own, whole, *theirs = medians(
            ours(path, x),
            ours(scratch / "dense.tflite", x),
            *(litert(path, [x], num_threads=n) for n in (1, 2)),
        )
        print(f"{rows} rows: {own * 1e6:.0f} us, {whole / own:.2f}x dense, {min(theirs) / own:.2f}x LiteRT")


def main() -> None:
    races = {race.__name__: race for race in (int8, bert, minilm, sparse)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["files", *races])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, default="target/release/ferroflow")
    args = parser.parse_args()
    if args.what in races:
        with tempfile.TemporaryDirectory() as scratch:
            return races[args.what](args.paths[0], args.binary, Path(scratch))
    for path in args.paths:
        try:
            print(path.name, agrees(path))
        except ferroflow.Error as error:
            print(path.name, "refused:", error)
        except ValueError:
            print(path.name, "LiteRT refuses it")


if __name__ == "__main__":
    main()
