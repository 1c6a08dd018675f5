import numpy as np
import pytest

import ferroflow

WEIGHTS = np.random.default_rng(0).standard_normal((64, 40), np.float32)
X = np.random.default_rng(1).standard_normal((9, 64), np.float32)


def bfloat16(values):
    """Rounds to nearest, and ties to even."""
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@pytest.fixture(params=["graph", "bundle"])
def dense(request, tmp_path):
    float32 = "value {type: DT_FLOAT}"
    tensor = f"dtype: DT_FLOAT tensor_shape {{dim {{size: 64}} dim {{size: 40}}}} float_val: {WEIGHTS.ravel().tolist()}"
    path = tmp_path / "dense.pbtxt"
    path.write_text(f"""
        node {{name: "x" op: "Placeholder" attr {{key: "dtype" {float32}}}}}
        node {{name: "w" op: "Const" attr {{key: "dtype" {float32}}} attr {{key: "value" value {{tensor {{{tensor}}}}}}}}}
        node {{name: "y" op: "MatMul" input: ["x", "w"] attr {{key: "T" {float32}}}}}""")
    if request.param == "bundle":
        ferroflow.load(path).compile(tmp_path / "dense.ffb")

    def run(**options):
        if request.param == "graph":
            model = ferroflow.load(path, **options)
            return model.precision, model.function("x:0", "y:0")(X)["y:0"]
        model = ferroflow.load(tmp_path / "dense.ffb", **options)
        return model.precision, model.signatures["serving_default"](X)["y:0"]

    return run


@pytest.mark.parametrize("isa", ["", "portable"])
def test_operands_are_rounded_only_on_request(dense, isa, monkeypatch):
    monkeypatch.setenv("FERROFLOW_ISA", isa)
    expected = {"f32": np.float64(X) @ WEIGHTS, "bf16": np.float64(bfloat16(X)) @ bfloat16(WEIGHTS)}
    default, asked = dense(), dense(precision="bf16")
    assert default[0] == "f32" and (asked[0] == "bf16" or not isa)
    for precision, y in default, asked:
        np.testing.assert_allclose(y, expected[precision], atol=2e-5)


def test_an_unknown_precision_is_refused(dense):
    with pytest.raises(ferroflow.InvalidArgumentError, match='f32 or bf16, got "f16"'):
        dense(precision="f16")
