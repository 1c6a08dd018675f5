"""Builds the models that are exported from JAX as cases: `python build_jax.py OUT [NAME...]`."""

import os

os.environ["KERAS_BACKEND"] = "jax"

from zoo import from_jax
from zoo.build import main

if __name__ == "__main__":
    main(from_jax.MODELS)
