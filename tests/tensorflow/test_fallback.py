"""Ops that run in TensorFlow: custom ones, tensorflow-text's, and ours when they are forced there."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text
from tensorflow_serving.apis import predict_pb2

import cases
import ferroflow
from ferroflow.client import Client, ServerError
from serving.server import serve

BINARY = Path(os.environ["FERROFLOW_BINARY"]).resolve()
ZOO = cases.find(Path(os.environ["FERROFLOW_ZOO"]))
X = np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32)
WORDS = np.array([b"quay", b"absent", b"ferry", b"a word that is too long for a small string"], object)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ops") / "custom_ops.so"
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    source = Path(__file__).with_name("custom_ops.cc")
    subprocess.run(["g++", "-shared", "-fPIC", "-DNDEBUG", "-w", source, "-o", path, *flags], check=True)
    return path


def save(path, module, **signatures):
    concrete = {name: tf.function(f, input_signature=specs) for name, (f, *specs) in signatures.items()}
    tf.saved_model.save(module, str(path), concrete)
    return path


@pytest.fixture(scope="module")
def custom(library):
    ops, module, vocabulary = tf.load_op_library(str(library)), tf.Module(), library.with_name("words.txt")
    vocabulary.write_text("ferry\nquay\ngull\n")
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1), -1
    )
    module.count, module.weights = tf.Variable([10.0]), tf.Variable(X.T)

    def striped(x):
        return {"y": tf.nn.relu(ops.stripe(ops.stripe(x), factor=-2) @ module.weights), "x": x + 1}

    def step(x):
        module.count.assign_add(x)
        return {"y": x}

    rows, one = tf.TensorSpec([None, 40]), tf.TensorSpec([1])
    return save(
        library.with_name("model"),
        module,
        serving_default=(striped, rows),
        find=(lambda words: {"ids": module.table.lookup(words)}, tf.TensorSpec([None], tf.string)),
        step=(step, one),
        peek=(lambda: {"sum": ops.peek(module.table.resource_handle, module.count.handle)},),
        lie=(lambda x: {"y": ops.liar(x)}, rows),
    )


def assert_same(got, expected):
    assert cases.difference(got, {name: np.asarray(x) for name, x in expected.items()}, 1e-4) is None


def through_each_interface(model, libraries, inputs, tmp_path):
    """The default signature's answers from Python, the command and the server."""
    yield ferroflow.load(model, op_libraries=libraries).signatures["serving_default"](**inputs)
    flags, request, response = (
        [f"--op-library={path}" for path in libraries],
        tmp_path / "in.pb",
        tmp_path / "out.pb",
    )
    request.write_bytes(
        predict_pb2.PredictRequest(
            inputs={k: tf.make_tensor_proto(x) for k, x in inputs.items()}
        ).SerializeToString()
    )
    subprocess.run([BINARY, "run", model, *flags, "--request", request, "--response", response], check=True)
    yield cases.read_outputs(response)
    with serve([BINARY, "serve", model, "--model_name=m", "--fallback", *flags]) as server:
        yield Client(f"127.0.0.1:{server.rest_port}", "m").predict(inputs)


def test_a_custom_op_runs_through_each_interface(custom, library, tmp_path):
    theirs = tf.saved_model.load(str(custom))
    for got in through_each_interface(custom, [library], {"x": X.copy()}, tmp_path):
        assert_same(got, theirs.signatures["serving_default"](x=X))


def test_tensorflow_texts_own_kernels_run_through_each_interface(tmp_path):
    module = tf.Module()
    module.pieces = text.FastWordpieceTokenizer(
        ["[UNK]", "the", "fer", "##ry", "left", "."], token_out_type=tf.int64
    )

    def tokens(x):
        sentences = text.StateBasedSentenceBreaker().break_sentences(x)
        return {
            "sentences": sentences.flat_values,
            "ids": module.pieces.tokenize(text.case_fold_utf8(x)).to_tensor(-1),
        }

    model = save(tmp_path / "model", module, serving_default=(tokens, tf.TensorSpec([None], tf.string)))
    x = np.array([b"The ferry left. The gulls stayed on the quay all day.", b""], object)
    with pytest.raises(ferroflow.UnimplementedError, match="--op-library"):
        ferroflow.load(model).signatures["serving_default"](x=x)
    folder = Path(text.__file__).parent / "python/ops"
    libraries = [folder / "_state_based_sentence_breaker_op.so", folder / "_byte_splitter.so"]
    for got in through_each_interface(model, libraries, {"x": x}, tmp_path):
        assert_same(got, tokens(tf.constant(x)))


def test_resources_that_a_custom_op_needs_are_tensorflows_in_every_signature(custom, library, tmp_path):
    theirs, ours = tf.saved_model.load(str(custom)), ferroflow.load(custom, op_libraries=library)
    for name, inputs in [
        ("find", {"words": WORDS}),
        ("peek", {}),
        ("step", {"x": np.float32([2.5])}),
        ("peek", {}),
    ]:
        assert_same(
            ours.signatures[name](**inputs),
            theirs.signatures[name](**{k: tf.constant(x) for k, x in inputs.items()}),
        )
    assert ferroflow.load(custom, op_libraries=library).signatures["peek"]()["sum"] == 13
    with pytest.raises(ferroflow.FailedPreconditionError, match="lives in TensorFlow"):
        ours.export(tmp_path / "model.mlir", "tf")


def test_many_threads_call_at_once(custom, library):
    function = ferroflow.load(custom, op_libraries=library).signatures["serving_default"]
    expected = [function(x=X[: rows % 5 + 1])["y"] for rows in range(400)]
    with ThreadPoolExecutor(8) as pool:
        got = pool.map(lambda rows: function(x=X[: rows % 5 + 1])["y"], range(400))
    assert all(map(np.array_equal, got, expected))


def test_errors_are_told_and_the_process_lives_on(custom, library):
    signatures = ferroflow.load(custom, op_libraries=library).signatures
    with pytest.raises(ferroflow.InvalidArgumentError, match=r"Stripe.*nothing to stripe"):
        signatures["serving_default"](x=X[:0])
    with pytest.raises(ferroflow.InvalidArgumentError, match="against the op's own shape function"):
        signatures["lie"](x=X)
    assert signatures["serving_default"](x=X)["y"].shape == (5, 5)
    with serve([BINARY, "serve", custom, "--model_name=m", f"--op_library={library}"]) as server:
        client = Client(f"127.0.0.1:{server.rest_port}", "m")
        with pytest.raises(ServerError):
            client.predict({"x": X[:0]})
        assert client.predict({"x": X})["y"].shape == (5, 5)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--fallback", "not supported: Stripe"),
        ("--fallback-ops=Stripes", "no op"),
        ("--fallback-ops=ReadFile", "never delegated"),
        (f"--op-library={__file__}", "op library"),
        (f"--fallback={tf.sysconfig.get_lib()}/libtensorflow_framework.so.2", "lacks TF_"),
    ],
)
def test_bad_flags_are_refused(custom, flag, cause):
    done = subprocess.run(
        [BINARY, "run", custom, flag, f"--input=x={X.tolist()}"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert cause in done.stderr


def test_file_ops_stay_ours(tmp_path):
    model = save(
        tmp_path / "model",
        tf.Module(),
        serving_default=(lambda x: tf.io.read_file(x), tf.TensorSpec([], tf.string)),
    )
    with pytest.raises(ferroflow.PermissionDeniedError):
        ferroflow.load(model, fallback_ops="all").signatures["serving_default"](x=__file__)


def test_an_op_that_names_a_function_runs_it_in_tensorflow(tmp_path):
    def total(x):
        return {"y": tf.data.Dataset.from_tensor_slices(x).map(tf.square).reduce(0.0, lambda a, b: a + b)}

    model = save(tmp_path / "model", tf.Module(), serving_default=(total, tf.TensorSpec([None])))
    assert_same(ferroflow.load(model, fallback=True).signatures["serving_default"](x=X[0]), total(X[0]))


def test_the_placement_is_visible_and_tensors_stay_between_two_ops(tmp_path):
    path = save(
        tmp_path / "model",
        tf.Module(),
        serving_default=(lambda x: tf.sin(tf.cos(x)) + 1, tf.TensorSpec([None])),
    )
    shown = json.loads(subprocess.check_output([BINARY, "show", path, "--json", "--fallback-ops=Sin,Cos"]))
    assert [op["op"] for op in shown["signatures"][0]["delegated"]] == ["Cos", "Sin"]
    profile = subprocess.check_output(
        [BINARY, "profile", path, "--fallback-ops=Sin,Cos", "--seconds=0.1"], text=True
    )
    names = ["tfd.move_dht_to_tft", "tfrt_fallback.executeop", "tfd.convert_tft_to_dht"]
    assert [profile.count(name) for name in names] == [1, 2, 1]
    ferroflow.load(path, fallback_ops="Sin,Cos").export(tmp_path / "model.mlir", "mlrt")
    assert all(name in (tmp_path / "model.mlir").read_text() for name in names)
    again = ferroflow.load(tmp_path / "model.mlir", fallback=True).signatures["serving_default"]
    assert_same(again(x=X[0]), {"output_0": np.sin(np.cos(X[0])) + 1})


@pytest.mark.parametrize("case", ZOO, ids=lambda case: case.folder.name)
def test_the_zoo_runs_with_every_op_delegated(case):
    function = ferroflow.load(case.model_path, fallback_ops="all").signatures["serving_default"]
    got = function(**cases.arrays(case.request("small").inputs))
    assert cases.difference(got, case.expected("small"), case.tolerance) is None
