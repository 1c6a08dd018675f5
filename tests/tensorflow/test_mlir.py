"""TensorFlow reads the MLIR that Ferroflow writes, and Ferroflow runs the MLIR that TensorFlow prints."""

import base64
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers its ops)
from random_graphs import Generator, v1
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow.python import pywrap_mlir

import cases
import ferroflow
from cases import difference

mlir = tf.mlir.experimental
FIXTURES = Path(__file__).parents[1] / "fixtures"
ZOO = cases.find(Path(os.environ["FERROFLOW_ZOO"]))
SEEDS = range(200)
RECORDED = sorted((Path(__file__).parents[1] / "ops/recorded").iterdir())


@pytest.fixture(autouse=True)
def restore_control_flow():
    yield
    v1.enable_control_flow_v2()


def written(tmp_path, text):
    (tmp_path / "printed.mlir").write_text(text)
    return ferroflow.load(tmp_path / "printed.mlir")


def exported(model, tmp_path, stage, signatures=None, is_readable=True):
    """The model's file at a stage and, unless that is MLRT, what TensorFlow prints after it has read that."""
    path = tmp_path / "exported.mlir"
    model.export(path, stage, signatures)
    yield ferroflow.load(path)
    if stage != "mlrt" and is_readable:
        text = path.read_text()
        assert '"ff.' not in text
        yield written(tmp_path, mlir.run_pass_pipeline(text, ""))


def random_graph(seed):
    """A GraphDef, its feeds and TensorFlow's answers. Odd seeds use TF1's control flow."""
    (v1.disable_control_flow_v2 if seed % 2 else v1.enable_control_flow_v2)()
    config = v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        generated = Generator(seed)
        expected = session.run({fetch.name: fetch for fetch in generated.fetches}, generated.feeds)
        return generated.graph_def(), {feed.name: x for feed, x in generated.feeds.items()}, expected


@pytest.mark.parametrize("stage", ["tf-executor", "tf"])
@pytest.mark.parametrize("case", ZOO, ids=lambda case: case.folder.name)
def test_tensorflow_reads_the_zoo(case, stage, tmp_path):
    name = case.request_names()[0]
    request, signatures = case.request(name), None
    inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
    model = ferroflow.load(case.model_path)
    if not model.signatures:
        signatures = {"serving_default": model.function(inputs, request.output_filter)}
    for copy in exported(model, tmp_path, stage, signatures):
        outputs = copy.signatures[request.model_spec.signature_name or "serving_default"](inputs)
        assert difference(outputs, case.expected(name), case.tolerance) is None


@pytest.mark.parametrize("stage", ["tf-executor", "tf"])
def test_tensorflow_reads_state_and_assets(stage, tmp_path):
    for copy in exported(ferroflow.load(FIXTURES / "state/shop"), tmp_path, stage):
        assert copy.signatures["deliver"]("pear")["y"] == 17
        assert copy.signatures["price"]("plum")["y"] == 2
    legacy = ferroflow.load(FIXTURES / "state/legacy")
    chosen = {name: function for name, function in legacy.signatures.items() if name != "foreign"}
    for copy in exported(legacy, tmp_path, stage, chosen):
        assert [copy.signatures[name]()["y"] for name in ("note", "bump", "table")] == [b"hello", 3, 3]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_in_both_directions(seed, tmp_path):
    graph, feeds, expected = random_graph(seed)
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    model = ferroflow.load(tmp_path / "graph.pb")
    signatures = {"cut": model.function(feeds, expected)}
    for stage in ["tf-executor", "tf", "mlrt"]:
        for copy in exported(model, tmp_path, stage, signatures):
            assert difference(copy.signatures["cut"](feeds), expected, 1e-4) is None, stage

    printed = written(tmp_path, mlir.convert_graph_def(graph, "", show_debug_info=True))
    assert difference(printed.function(feeds, expected)(feeds), expected, 1e-4) is None


def outcome(function, inputs):
    """The outputs as text, in which a NaN equals itself."""
    return {key: (y.dtype, y.shape, repr(y.tolist())) for key, y in function(inputs).items()}


@pytest.mark.parametrize("family", RECORDED, ids=lambda path: path.stem)
def test_each_op_keeps_its_attributes(family, tmp_path):
    """TensorFlow leaves out the attributes that follow from types, and checks each op that it knows."""
    faults = {}
    for case in map(json.loads, family.read_text().splitlines()):
        graph = base64.b64decode(case["graph"])
        if case.get("outputs") is None:
            continue
        request = cases.predict_pb2.PredictRequest.FromString(base64.b64decode(case["inputs"]))
        inputs = cases.arrays(request.inputs)
        (tmp_path / "graph.pb").write_bytes(graph)
        load = lambda inputs=inputs, case=case: ferroflow.load(tmp_path / "graph.pb").function(
            inputs, case["fetches"]
        )
        try:
            expected = outcome(load(), inputs)
        except (ferroflow.Error, TypeError):
            continue  # NumPy cannot hold its inputs.
        try:
            model = ferroflow.load(tmp_path / "graph.pb")
            text = mlir.convert_graph_def(v1.GraphDef.FromString(graph), "", True)
            # TensorFlow prints the generic form where its verifier is stricter than its kernel, and refuses its
            # own import.
            is_readable = not text.startswith('"builtin.module"')
            signatures = {"case": model.function(inputs, case["fetches"])}
            for stage in ["tf-executor", "tf"]:
                for copy in exported(model, tmp_path, stage, signatures, is_readable):
                    assert outcome(copy.signatures["case"], inputs) == expected, stage
            if 'api_preferred_device = "GPU"' in text and 'api_preferred_device = "CPU"' not in text:
                continue  # TensorFlow's import has dropped the CPU function, which no node calls.
            printed = written(tmp_path, text)
            assert outcome(printed.function(inputs, case["fetches"]), inputs) == expected
        except (AssertionError, ferroflow.Error, tf.errors.OpError) as error:
            faults[case["name"]] = str(error)[:300]
    assert faults == {}


def test_graph_without_names_is_run_by_its_ops(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.string, [None], "x")
        features = {"a": tf.io.FixedLenFeature([1], tf.float32), "b": tf.io.VarLenFeature(tf.int64)}
        parsed = tf.io.parse_example(x, features)
        scale = tf.raw_ops.Dequantize(
            input=np.array([3], tf.quint8.as_numpy_dtype), min_range=0, max_range=255
        )
        tf.math.cumsum(tf.map_fn(lambda row: row * scale, parsed["a"]))
    example = tf.train.Example()
    example.features.feature["a"].float_list.value.append(2)
    model = written(tmp_path, mlir.convert_graph_def(graph.as_graph_def(), ""))
    function = model.function("Placeholder", "Cumsum")
    inputs = [example.SerializeToString()] * 2
    assert function(inputs)["Cumsum"].tolist() == [[6], [12]]
    for stage in ["tf-executor", "tf", "mlrt"]:
        for copy in exported(model, tmp_path, stage, {"sum": function}):
            assert copy.signatures["sum"](inputs)["Cumsum"].tolist() == [[6], [12]]


@pytest.mark.parametrize("debug", [False, True])
def test_default_pipeline_keeps_what_has_effects(debug, tmp_path):
    """With nothing to fetch, TensorFlow drops all else."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None], "x")
        tf.debugging.check_numerics(tf.exp(x, "Exp"), "too large")
    model = written(tmp_path, mlir.convert_graph_def(graph.as_graph_def(), show_debug_info=debug))
    assert model.function("x" if debug else "Placeholder", "Exp")([0.0])["Exp"].tolist() == [1]


@pytest.mark.parametrize("pipeline", ["", "tf-standard-pipeline"])
@pytest.mark.parametrize("seed", SEEDS[:100:2])
def test_graph_with_named_inputs_and_outputs(seed, pipeline, tmp_path):
    graph, feeds, expected = random_graph(seed)
    inputs = {name.removesuffix(":0"): np.asarray(x) for name, x in feeds.items()}
    types = {node.name: node.attr["dtype"].type for node in graph.node if node.name in inputs}
    names = [DataType.Name(types[name]) for name in inputs]
    shapes = [",".join(map(str, x.shape)) for x in inputs.values()]
    text = pywrap_mlir.import_graphdef(graph, pipeline, False, list(inputs), names, shapes, list(expected))
    assert difference(written(tmp_path, text).signatures["main"](inputs), expected, 1e-4) is None


class Scaler(tf.Module):
    def __init__(self):
        self.scale = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")], autograph=False)
    def grow(self, x):
        self.scale.assign_add([1.0, 1.0])
        return {"y": tf.map_fn(lambda row: row * self.scale, x)}


@pytest.mark.parametrize("pipeline", ["", "tf-standard-pipeline"])
def test_function(pipeline, tmp_path):
    function = tf.function(
        lambda x: tf.cond(x[0] > 0, lambda: tf.split(x, 2)[1], lambda: -x), autograph=False
    )
    text = mlir.convert_function(function.get_concrete_function(tf.TensorSpec([2])), pipeline)
    [signature] = written(tmp_path, text).signatures.values()
    assert [y.tolist() for y in signature(x=[1, 5]).values()] == [[5]]


@pytest.mark.parametrize("form", ["objects", "lifted", "unlifted"])
def test_saved_model(form, tmp_path):
    scaler, folder = Scaler(), str(tmp_path / "saved")
    tf.saved_model.save(scaler, folder, {"grow": scaler.grow})
    if form == "objects":
        text = mlir.convert_saved_model(folder, "grow")
    else:
        lifted = form == "lifted"
        text = mlir.convert_saved_model_v1(
            folder, "", "serve", lifted, include_variables_in_initializers=not lifted
        )
    grow = written(tmp_path, text).signatures["grow"]
    assert [grow(x=[[1, 1]])["y"].tolist() for _ in range(2)] == [[[2, 3]], [[3, 4]]]
