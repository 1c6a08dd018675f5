"""`verify`, `score` and `profile --html`, against TensorFlow, Spark and Chromium."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf
import yaml

import cases
import scoring
from ferroflow.spark import Udf
from serving.server import serve

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ["FERROFLOW_BINARY"]).resolve()
ZOO = Path(os.environ["FERROFLOW_ZOO"])


def command(*words):
    return subprocess.run([BINARY, *words], capture_output=True, text=True, check=False)


def scored(model, path, folder, *flags):
    done = command("score", model, "-i", path, "-o", folder / "scores.parquet", *flags)
    assert done.returncode == 0, done.stderr
    return pyarrow.parquet.read_table(folder / "scores.parquet")


@pytest.mark.parametrize("case", cases.find(ZOO), ids=lambda case: case.folder.name)
def test_verify_passes_the_zoo(case):
    requests = [case.folder / f"{name}.request.pb" for name in case.request_names()]
    done = command("verify", case.model_path, "--json", "--requests", *requests)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["compared"] == 2
    assert report["latency"]["reference"] > 0


def test_verify_locates_an_altered_weight(tmp_path):
    module = tf.Module()
    module.weights = [
        tf.Variable(np.random.default_rng(seed).standard_normal((8, 8), np.float32) / 3) for seed in range(3)
    ]

    @tf.function(input_signature=[tf.TensorSpec([None, 8])])
    def layers(x):
        for index, weights in enumerate(module.weights):
            with tf.name_scope(f"layer{index}"):
                x = tf.tanh(x @ weights)
        return x

    tf.saved_model.save(module, str(tmp_path / "original"), layers)
    module.weights[1][2, 3].assign(0.7)
    tf.saved_model.save(module, str(tmp_path / "altered"), layers)
    assert command("verify", tmp_path / "altered").returncode == 0
    done = command("verify", tmp_path / "altered", "--reference", tmp_path / "original", "--json")
    assert done.returncode == 1
    assert re.search(r"layer1/.*: element 19 is 0.7", json.loads(done.stdout)["first_departure"])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records_get_tensorflows_scores(compression, tmp_path):
    case = cases.Case.read(ZOO / "wide_deep")
    with tf.io.TFRecordWriter(str(tmp_path / "rows.tfrecord"), compression) as writer:
        for example in scoring.examples(ZOO):
            writer.write(example)
    table = scored(case.model_path, tmp_path / "rows.tfrecord", tmp_path, "--keep", "hour")
    got = {name: table[name].to_numpy()[:, None] for name in ("logits", "probability")}
    assert cases.difference(got, case.expected("large"), case.tolerance) is None
    first = tf.train.Example.FromString(scoring.examples(ZOO)[0]).features.feature
    assert int(table["hour"][0].as_py()) == first["hour"].int64_list.value[0]


@pytest.mark.parametrize("name", ["jpeg_classifier", "mobilenet_v2"])
def test_a_folder_of_images_gets_tensorflows_scores(name, tmp_path):
    files = next(iter(cases.Case.read(ZOO / "jpeg_classifier").request("large").inputs.values())).string_val[
        :3
    ]
    (tmp_path / "images").mkdir()
    for index, file in enumerate(files):
        (tmp_path / f"images/{index}.JPG").write_bytes(file)
    table = scored(ZOO / name / "model", tmp_path / "images", tmp_path, "--pixel-range", "-1,1")
    model = tf.saved_model.load(str(ZOO / name / "model"))
    function = model.signatures["serving_default"]
    ((key, spec),) = function.structured_input_signature[1].items()
    x = list(files)
    if spec.dtype != tf.string:
        x = [tf.image.resize(tf.io.decode_image(file, 3), spec.shape[1:3]) / 127.5 - 1 for file in files]
    for output, expected in function(**{key: tf.stack(x)}).items():
        if expected.dtype == tf.float32:
            np.testing.assert_allclose(table[output].to_pylist(), expected, rtol=1e-3, atol=1e-4)
    assert [Path(path).name for path in table["path"].to_pylist()] == ["0.JPG", "1.JPG", "2.JPG"]


def test_spark_gives_the_commands_scores_though_an_executor_dies(tmp_path):
    model, rows, marker = ZOO / "wide_deep/model", scoring.examples(ZOO) * 80, str(tmp_path / "killed")
    pyarrow.parquet.write_table(
        pa.table({"id": range(len(rows)), "examples": rows}), tmp_path / "rows.parquet"
    )
    expected = scored(model, tmp_path / "rows.parquet", tmp_path)["probability"].to_pylist()

    def kill_once(batches):
        for batch in batches:
            if not os.path.exists(marker) and 10_000 in batch["id"].to_pylist():
                # The executor is the parent of the daemon that forked this worker.
                executor = int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
                Path(marker).write_bytes(Path(f"/proc/{executor}/cmdline").read_bytes())
                assert b"ExecutorBackend" in Path(marker).read_bytes()
                os.kill(executor, signal.SIGKILL)
            yield batch

    spark = scoring.cluster()
    try:
        frame = spark.read.parquet(str(tmp_path / "rows.parquet")).repartition(8)
        frame = frame.select("id", Udf(spark, model)("examples").alias("scores")).select("id", "scores.*")
        for job in (frame, frame.mapInArrow(kill_once, frame.schema)):
            assert job.toArrow().sort_by("id")["probability"].to_pylist() == expected
    finally:
        spark.stop()
    assert os.path.exists(marker)


def test_chromium_draws_the_profile(tmp_path):
    model = shutil.copytree(ZOO / "text_classifier/model", tmp_path / "<img src=x>")
    flags = ["--request", ZOO / "text_classifier/large.request.pb", "--seconds", "0.1", "--json"]
    report = json.loads(command("profile", model, *flags, "--html", tmp_path / "page.html").stdout)
    kernels = report["kernels"]
    # The batch runs in slices up to the first dense layer.
    assert ["Reduce", "Linear"] in [[kernels[end]["name"] for end in edge] for edge in report["edges"]]
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--no-proxy-server",
    ]
    browser += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/browser", "--dump-dom"]
    page = subprocess.run(
        [*browser, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    graph = page.partition('id="graph"')[2].partition("</svg>")[0]
    assert graph.count("<rect") == len(kernels)
    assert "<path" in graph
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page


def test_the_manifests_probes_answer():
    deployment, _ = yaml.safe_load_all((ROOT / "examples/kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    flags = [flag for flag in container["args"] if "port=" not in flag and "base_path" not in flag]
    with serve([BINARY, "serve", ROOT / "examples/colours", *flags]) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            connection = http.client.HTTPConnection("127.0.0.1", server.rest_port)
            connection.request("GET", container[probe]["httpGet"]["path"])
            assert connection.getresponse().status == 200
