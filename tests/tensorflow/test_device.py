"""Clusters on a real PJRT plugin, XLA's for the CPU."""

import ctypes
import gc
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import cases
import ferroflow
from ferroflow.client import Client
from serving.server import serve

BINARY = Path(os.environ["FERROFLOW_BINARY"]).resolve()
ZOO = cases.find(Path(os.environ["FERROFLOW_ZOO"]))
# The package is kept off Python's path, where JAX would load it.
PACKAGE = Path(os.environ["FERROFLOW_PJRT"]) / "xla_plugins/xla_cpu_pjrt"
PLUGIN = PACKAGE / "xla_cpu_pjrt.so"
ALL = ["--device", PLUGIN, "--placement", "all"]
MOSTLY_PLACED = {"resnet50", "mobilenet_v2", "bert", "dlrm", "text_classifier", "wide_deep"}
RNG = np.random.default_rng(0)
X, W = (RNG.normal(size=shape).astype(np.float32) for shape in ((300, 256), (256, 256)))


def command(*words, **options):
    return subprocess.run([BINARY, *words], capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    module, spec = tf.Module(), tf.TensorSpec([None, 256], name="x")
    module.w = tf.Variable(W)

    def layers(x):
        y = tf.tanh(x @ module.w / 16)
        # The host needs only this, so y stays on the device.
        scale = tf.strings.to_number(tf.strings.as_string(tf.reduce_sum(tf.cast(x > 0, tf.int32)) % 2 + 1))
        return {"y": y @ module.w * scale}

    functions = {"serving_default": layers, "set": lambda x: {"w": module.w.assign(x) * 1}}
    folder = tmp_path_factory.mktemp("model") / "1"
    tf.saved_model.save(
        module, str(folder), {k: tf.function(f, input_signature=[spec]) for k, f in functions.items()}
    )
    return folder


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    library, source = (
        tmp_path_factory.mktemp("plugin") / "faulty.so",
        Path(__file__).with_name("faulty_plugin.c"),
    )
    subprocess.run(
        [
            "gcc",
            "-shared",
            "-fPIC",
            "-w",
            f"-I{PACKAGE}/include",
            f'-DREAL="{PLUGIN}"',
            source,
            "-o",
            library,
        ],
        check=True,
    )
    return library


def check(function, x=X, w=W, tolerance=1e-4):
    expected = np.tanh(x @ w / 16) @ w * np.float32((x > 0).sum() % 2 + 1)
    assert cases.difference(function(x=x), {"y": expected}, tolerance) is None


@pytest.mark.parametrize("case", ZOO, ids=lambda case: case.folder.name)
def test_the_zoo_passes(case):
    model = ferroflow.load(case.model_path, case.tags, device=PLUGIN, placement="all")
    for name in case.request_names():
        request = case.request(name)
        signature = request.model_spec.signature_name or "serving_default"
        outputs = model.signatures[signature](**cases.arrays(request.inputs))
        assert cases.difference(outputs, case.expected(name), case.tolerance) is None
    assert model.device_counters()["executions"] > 0
    if case.folder.name in MOSTLY_PLACED:
        shown = json.loads(command("show", case.model_path, "--json", *ALL).stdout)["signatures"]
        assert next(own for own in shown if own["name"] == signature)["device"]["share"] >= 0.9
        assert model.device_counters()["host_executions"] == 0


def test_later_requests_upload_nothing_compile_nothing_and_leak_nothing(path, faulty):
    model, live = ferroflow.load(path, device=faulty, placement="all"), ctypes.CDLL(faulty).live_buffers
    function = model.signatures["serving_default"]
    check(function, X[:2])
    first, buffers = model.device_counters(), live()
    assert (first["executions"], first["weight_uploads"], first["live_buffers"]) == (2, 1, buffers)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(function, [X[:2]] * 10_000))
    assert (model.device_counters(), live()) == (first | {"executions": 20_002}, buffers)
    del model, function
    gc.collect()
    assert live() == buffers - 1


def test_a_changed_variable_is_uploaded_again(path):
    model = ferroflow.load(path, device=PLUGIN, placement="all")
    for turn in range(1, 6):
        model.signatures["set"](x=W * turn)
        check(model.signatures["serving_default"], w=W * turn, tolerance=1e-3)
        uploads = model.device_counters()["weight_uploads"]
        check(model.signatures["serving_default"], w=W * turn, tolerance=1e-3)
        assert model.device_counters()["weight_uploads"] == uploads >= turn


def test_only_shapes_that_pay_go_to_the_device(path):
    model = ferroflow.load(path, device=PLUGIN)
    check(model.signatures["serving_default"], X[:1])
    assert model.device_counters()["executions"] == 0
    check(model.signatures["serving_default"])
    assert model.device_counters()["executions"] > 0


def test_odd_shapes_get_the_host_s_answer(path):
    function = ferroflow.load(path, device=PLUGIN, placement="all").signatures["serving_default"]
    assert function(x=X[:0])["y"].shape == (0, 256)
    with pytest.raises(ferroflow.InvalidArgumentError, match="MatMul"):
        function(x=X[:, :5])


def test_bfloat16_is_only_by_request(path):
    function = ferroflow.load(path, device=PLUGIN, placement="all", precision="bf16").signatures[
        "serving_default"
    ]
    check(function, tolerance=0.05)
    with pytest.raises(AssertionError):
        check(function)


def test_the_cache_on_disk_saves_compiling_and_may_be_damaged(path, tmp_path):
    def compilations():
        model = ferroflow.load(path, device=PLUGIN, placement="all", device_cache=tmp_path / "cache")
        check(model.signatures["serving_default"])
        return model.device_counters()["compilations"]

    assert (compilations(), compilations()) == (2, 0)
    file = next((tmp_path / "cache").iterdir())
    file.write_bytes(file.read_bytes()[:-20])
    assert (compilations(), compilations()) == (1, 0)


@pytest.mark.parametrize("step", ["compile", "upload", "execute", "download"])
def test_a_failure_is_told_and_leaks_nothing(path, faulty, monkeypatch, step):
    model, live = ferroflow.load(path, device=faulty, placement="all"), ctypes.CDLL(faulty).live_buffers
    function = model.signatures["serving_default"]
    check(function)
    before = live()
    with monkeypatch.context() as patch, pytest.raises(ferroflow.Error, match=f"the device says: {step}"):
        patch.setenv("FAULT", step)
        function(x=X[:7])
    assert live() == before
    check(function)


@pytest.mark.parametrize(("fault", "cause"), [("version", "version 1."), ("driver", "says: driver")])
def test_a_device_that_cannot_be_used_is_never_replaced(path, faulty, fault, cause):
    for words in (["show", path], ["serve", path, "--port=0"]):
        done = command(*words, "--device", faulty, env=os.environ | {"FAULT": fault}, timeout=30)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_split_is_shown(path, tmp_path):
    assert command("export", path, "--to", "mlrt", "-o", tmp_path / "split.mlir", *ALL).returncode == 0
    for text in ((tmp_path / "split.mlir").read_text(), command("show", path, *ALL).stdout):
        for op in (
            "transfer_to_device",
            "transfer_from_device",
            "maybe_transfer_variable",
            "compile_and_execute",
        ):
            assert f"gpurt.{op}" in text
    assert "without --device" in command("show", tmp_path / "split.mlir").stderr


def test_the_server_answers_while_it_compiles(path, tmp_path):
    with serve([BINARY, "serve", path, "--model_name=m", *ALL, f"--device_cache={tmp_path}"]) as server:
        predict, deadline = Client(f"127.0.0.1:{server.rest_port}", "m").predict, time.monotonic() + 60
        while len(list(tmp_path.glob("*.pjrt"))) < 2:
            check(predict)
            assert time.monotonic() < deadline
        check(predict)
