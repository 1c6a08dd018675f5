"""Fine-tunes a model in both runtimes, and has TensorFlow restore what Ferroflow saves."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import ferroflow

SPECS = [tf.TensorSpec([None, 12, 12, 3], name="images"), tf.TensorSpec([None], tf.int32, "labels")]
GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Learner(tf.Module):
    def __init__(self, library, optimizer):
        library.utils.set_random_seed(0)
        layers = library.layers
        self.network = library.Sequential(
            [
                library.Input([12, 12, 3]),
                # Before a batch norm, a bias has only rounding errors for a gradient, which Adam magnifies.
                layers.Conv2D(8, 3, use_bias=False),
                layers.BatchNormalization(),
                layers.ReLU(),
                layers.MaxPooling2D(),
                layers.Conv2D(8, 2, padding="same", activation="tanh"),
                layers.AveragePooling2D(2),
                layers.Flatten(),
                layers.Dense(16, "relu"),
                layers.Dense(4),
            ]
        )
        self.optimizer = optimizer

    @tf.function(input_signature=SPECS, autograph=False)
    def train(self, images, labels):
        with tf.GradientTape() as tape:
            logits = self.network(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        weights = self.network.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {"loss": loss}

    @tf.function(input_signature=SPECS[:1], autograph=False)
    def predict(self, images):
        return {"logits": self.network(images, training=False)}


def assert_close(got, want, name):
    """As the benchmarks judge: within 1e-4 of each value's size plus the tensor's median size."""
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * np.median(np.abs(want)), err_msg=name)


@pytest.mark.parametrize(
    ("library", "adam"), [(keras, keras.optimizers.Adam), (tf_keras, tf_keras.optimizers.legacy.Adam)]
)
def test_twenty_steps_of_adam(library, adam, tmp_path):
    folder, ours, theirs = (str(tmp_path / name) for name in ("model", "ours", "theirs"))
    learner = Learner(library, adam(1e-3))
    signatures = {name: getattr(learner, name).get_concrete_function() for name in ("train", "predict")}
    root = learner
    if library is keras:
        # Saved through Keras 3's wrappers, variables are restored by no Session either.
        root = tf.Module()
        root.state = [variable.value for variable in learner.network.variables + learner.optimizer.variables]
    tf.saved_model.save(root, folder, signatures)
    model, oracle = ferroflow.load(folder), tf.saved_model.load(folder)

    rng = np.random.default_rng(0)
    for step in range(20):
        images, labels = rng.random((16, 12, 12, 3), np.float32), rng.integers(0, 4, 16, np.int32)
        for name, inputs in (("train", {"labels": labels}), ("predict", {})):
            got = model.signatures[name](images=images, **inputs)
            for key, want in oracle.signatures[name](images=images, **inputs).items():
                assert_close(got[key], want, f"{key} at step {step}")

    model.save_variables(ours)
    tf.train.Checkpoint(oracle).write(theirs)
    saved, start, expected = map(tf.train.load_checkpoint, (ours, f"{folder}/variables/variables", theirs))
    assert saved.get_variable_to_shape_map() == start.get_variable_to_shape_map()
    for key in saved.get_variable_to_shape_map().keys() - {GRAPH_KEY}:
        assert_close(saved.get_tensor(key), expected.get_tensor(key), key)

    tf.train.Checkpoint(root).read(ours).assert_nontrivial_match()
    assert learner.optimizer.iterations.numpy() == 20
    logits = oracle.signatures["predict"](images=images)["logits"]
    assert_close(learner.predict(images)["logits"], logits, "restored logits")
