"""Names three colours with the example model."""

from pathlib import Path

import numpy as np

import ferroflow

model = ferroflow.load(Path(__file__).with_name("colours"))
colours = np.array([[255, 140, 0], [10, 40, 200], [250, 250, 245]], np.float32)
outputs = model.signatures["serving_default"](rgb=colours)
for rgb, name, confidence in zip(colours, outputs["colour"], outputs["confidence"], strict=True):
    print(f"{rgb.tolist()} is {name.decode()} ({confidence:.0%})")
