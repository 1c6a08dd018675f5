import json
from pathlib import Path

import numpy as np
import pytest

import ferroflow

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/interfaces"


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def fixtures():
    return FIXTURES


@pytest.fixture
def answers():
    """TensorFlow's, from tests/fixtures/make_interfaces.py."""
    return json.loads((FIXTURES / "answers.json").read_text())


@pytest.fixture
def colours():
    return ferroflow.load(ROOT / "examples/colours").signatures["serving_default"]


@pytest.fixture
def toolbox():
    return ferroflow.load(FIXTURES / "toolbox", threads=4).signatures


@pytest.fixture
def double():
    return ferroflow.load(FIXTURES / "double.pbtxt")


@pytest.fixture
def echo(tmp_path):
    """Makes a function that gives back its input, which has one of TensorFlow's types."""

    def make(dtype):
        path = tmp_path / "echo.pbtxt"
        path.write_text(
            f'node {{name: "x" op: "Placeholder" attr {{key: "dtype" value {{type: DT_{dtype}}}}}}}'
        )
        function = ferroflow.load(path).function("x:0", "x:0")
        return lambda value: function(value)["x:0"]

    return make


@pytest.fixture
def check_wide(toolbox, answers):
    """Checks a call that is big enough for the thread pool. Each seed gives other rows."""
    x, y = np.float32(answers["wide"]["inputs"]["x"]), np.float32(answers["wide"]["outputs"]["y"])

    def check(seed):
        rows = np.random.default_rng(seed).integers(len(x), size=100 + seed)
        np.testing.assert_allclose(toolbox["wide"](x=x[rows])["y"], y[rows], atol=1e-5)

    return check
