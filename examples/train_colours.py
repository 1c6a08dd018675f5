"""Trains the example model, which names a colour, and saves it in `colours/`. Needs TensorFlow.

The training data is made here: random colours, each labelled with the nearest one in `PALETTE`.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

PALETTE = {
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
    "white": (255, 255, 255),
    "red": (220, 20, 20),
    "orange": (255, 150, 0),
    "yellow": (255, 240, 30),
    "green": (30, 170, 50),
    "cyan": (40, 220, 230),
    "blue": (20, 60, 230),
    "purple": (130, 30, 160),
    "pink": (255, 150, 200),
    "brown": (125, 70, 25),
}


def labelled_colours(count: int) -> tuple[np.ndarray, np.ndarray]:
    colours = np.random.default_rng(0).uniform(0, 255, (count, 3)).astype(np.float32)
    distances = np.linalg.norm(colours[:, None] - np.array(list(PALETTE.values())), axis=-1)
    return colours, distances.argmin(axis=-1)


def train() -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((3,)),
        keras.layers.Rescaling(2 / 255, offset=-1),
        keras.layers.Dense(32, activation="relu"),
        keras.layers.Dense(32, activation="relu"),
        keras.layers.Dense(len(PALETTE), activation="softmax"),
    ]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(*labelled_colours(50_000), batch_size=500, epochs=6, validation_split=0.1, verbose=2)
    return model


def export(model: keras.Model, folder: Path) -> None:
    def serve(rgb: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = model(rgb)
        return {
            "colour": tf.gather(list(PALETTE), tf.argmax(scores, axis=-1)),
            "confidence": tf.reduce_max(scores, axis=-1),
        }

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, [tf.TensorSpec((None, 3), tf.float32, "rgb")])
    shutil.rmtree(folder, ignore_errors=True)
    archive.write_out(str(folder), verbose=False)


if __name__ == "__main__":
    export(train(), Path(__file__).with_name("colours"))
