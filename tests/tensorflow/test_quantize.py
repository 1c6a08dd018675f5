"""What `quantize` writes, TensorFlow loads and runs, with our answers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras

import cases
import ferroflow

BINARY = Path(os.environ["FERROFLOW_BINARY"]).resolve()
ZOO = Path(os.environ["FERROFLOW_ZOO"])
METHODS = ["weight-only", "dynamic-range", "static"]
v1 = tf.compat.v1


def quantize(model, out, method, *flags):
    subprocess.run([BINARY, "quantize", model, "-o", out, "--method", method, *flags], check=True)


def in_session(folder, name, inputs, then=None):
    with v1.Session(graph=tf.Graph()) as session:
        meta = v1.saved_model.loader.load(session, ["serve"], str(folder))
        signature = meta.signature_def[name]
        feeds = {signature.inputs[key].name: x for key, x in inputs.items()}
        outputs = session.run({key: info.name for key, info in signature.outputs.items()}, feeds)
        if then:
            session.run(meta.saver_def.save_tensor_name, {meta.saver_def.filename_tensor_name: str(then)})
        return outputs


def error(got, exact):
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("method", METHODS)
def test_each_kind_of_spot(tmp_path, method):
    keras.utils.set_random_seed(0)
    image, ids, layers = (
        keras.Input((9, 9, 16), name="image"),
        keras.Input((5,), dtype="int32", name="ids"),
        keras.layers,
    )
    x = layers.Conv2D(128, 3, 2, "same", activation="relu", groups=2)(image)
    x = layers.Dense(32)(layers.Flatten()(layers.DepthwiseConv2D(3)(x)))
    words = layers.Embedding(100, 32)(ids)
    words = layers.LSTM(32)(layers.MultiHeadAttention(2, 16)(words, words))
    keras.Model([image, ids], {"x": x, "words": words}).export(str(tmp_path / "float"))
    rng = np.random.default_rng(0)
    data = {
        "image": rng.normal(size=(16, 9, 9, 16)).astype(np.float32),
        "ids": rng.integers(0, 100, (16, 5), np.int32),
    }
    np.savez(tmp_path / "data.npz", **data)
    quantize(tmp_path / "float", tmp_path / "out", method, "--calibration", tmp_path / "data.npz")

    exact, ours = (
        ferroflow.load(tmp_path / name).signatures["serving_default"](**data) for name in ("float", "out")
    )
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    eager = loaded.signatures["serving_default"](**{key: tf.constant(x) for key, x in data.items()})
    for theirs in (eager, in_session(tmp_path / "out", "serving_default", data, then=tmp_path / "saved")):
        for key, value in ours.items():
            assert error(value, np.asarray(theirs[key])) < (1e-5 if method == "weight-only" else 5e-3)
            assert 1e-4 < error(value, exact[key]) < 0.03
    saved = tf.train.list_variables(str(tmp_path / "saved"))
    assert saved == tf.train.list_variables(str(tmp_path / "out/variables/variables"))


@pytest.mark.parametrize(
    "name", ["wide_deep", "two_tower", "text_classifier", "tf1_rnn", "gpt_decode", "detector_head"]
)
def test_tables_loops_and_strings_stay_whole(tmp_path, name):
    case = cases.Case.read(ZOO / name)
    request = case.request("small")
    quantize(
        case.model_path, tmp_path / "out", "weight-only", "--calibration", case.folder / "small.request.pb"
    )
    signature, inputs = request.model_spec.signature_name or "serving_default", cases.arrays(request.inputs)
    ours = ferroflow.load(tmp_path / "out").signatures[signature](**inputs)
    assert cases.difference(ours, in_session(tmp_path / "out", signature, inputs), case.tolerance) is None
