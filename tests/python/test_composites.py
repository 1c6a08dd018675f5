"""Composite ops, with NumPy's answers."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferroflow
from ferroflow import Composite, raw_ops

EXAMPLES = Path(__file__).parents[2] / "examples/composites.py"
DEFINED = runpy.run_path(str(EXAMPLES))
ALL = [DEFINED[name] for name in ("sum_all", "fused_dense", "pad_by_mirror")]
TYPES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "int32": "DT_INT32"}
UNARY = {"inputs": ["x: T"], "derived_attrs": ["T: type"], "outputs": ["y: T"]}
RNG = np.random.default_rng(0)


def graph(folder, op, arrays, **attributes):
    """A GraphDef of one node, whose inputs have no declared shapes."""
    dtypes = [TYPES[array.dtype.name] for array in arrays]
    nodes = [
        f'node {{name: "x{i}" op: "Placeholder" attr {{key: "dtype" value {{type: {t}}}}}}}'
        for i, t in enumerate(dtypes)
    ]
    fields = [f'input: "x{i}"' for i in range(len(arrays))]
    fields += [
        f'attr {{key: "{key}" value {{{value}}}}}'
        for key, value in {"T": f"type: {dtypes[0]}", **attributes}.items()
    ]
    (folder / "graph.pbtxt").write_text(
        "\n".join([*nodes, f'node {{name: "y" op: "{op}" {" ".join(fields)}}}'])
    )
    return folder / "graph.pbtxt"


def run(folder, composites, op, *arrays, outputs=1, **attributes):
    model = ferroflow.load(graph(folder, op, arrays, **attributes), composites=composites)
    function = model.function([f"x{i}:0" for i in range(len(arrays))], [f"y:{i}" for i in range(outputs)])
    results = list(function(*arrays).values())
    return results[0] if outputs == 1 else results


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_list_is_summed(tmp_path, count):
    terms = [floats(2, 3) for _ in range(count)]
    np.testing.assert_allclose(run(tmp_path, ALL, "SumAll", *terms, N=f"i: {count}"), sum(terms), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "activation"), [(None, lambda y: y), ("relu", lambda y: y.clip(0)), ("tanh", np.tanh)]
)
def test_an_attribute_chooses_the_activation(tmp_path, name, activation):
    x, weights, bias = floats(3, 4), floats(4, 5), floats(5)
    attributes = {"activation": f's: "{name}"'} if name else {}
    got = run(tmp_path, ALL, "FusedDense", x, weights, bias, **attributes)
    np.testing.assert_allclose(got, activation(x @ weights + bias), atol=1e-5)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
@pytest.mark.parametrize("kind", ["graph", "bundle", "tf-executor", "tf", "mlrt"])
def test_a_mirror_pad_takes_any_rank_wherever_it_is_stored(tmp_path, mode, kind):
    path = graph(tmp_path, "PadByMirror", [floats(), np.int32(0)], mode=f's: "{mode.upper()}"')
    model = ferroflow.load(path, composites=ALL)
    function = model.function(["x0:0", "x1:0"], "y:0")
    if kind != "graph":
        path = tmp_path / ("model.ffb" if kind == "bundle" else "model.mlir")
        model.compile(path) if kind == "bundle" else model.export(path, kind)
        function = ferroflow.load(path).signatures["serving_default"]
    for shape in [(4,), (3, 5), (3, 4, 3)]:
        x, paddings = floats(*shape), RNG.integers(0, 3, (len(shape), 2), np.int32)
        np.testing.assert_array_equal(
            function({"x0:0": x, "x1:0": paddings})["y:0"], np.pad(x, paddings, mode)
        )


def test_the_command_writes_a_file_that_loads(tmp_path):
    text = subprocess.check_output([sys.executable, "-m", "ferroflow.composites", EXAMPLES], text=True)
    (tmp_path / "ops.mlir").write_text("\ufeff" + text, newline="\r\n")
    x = floats(2)
    np.testing.assert_array_equal(run(tmp_path, tmp_path / "ops.mlir", "SumAll", x, x, N="i: 2"), 2 * x)


TENTH = 0.1


@Composite("Scaled", attrs=["factor: float = 2"], **UNARY)
def scaled(x, factor):
    return x * factor + TENTH


@Composite(
    "Mixed",
    inputs=["x: T"],
    attrs=["powers: list(int)", "flip: bool = true"],
    derived_attrs=["T: type"],
    outputs=["y: T", "n: int32"],
)
def mixed(x, powers, flip):
    parts = []
    for i in range(len(powers) - 1, -1, -1):
        if powers[i] % 2 == 1 and not flip or powers[i] in (0, 3):
            parts.append(-(x ** powers[i]))
        else:
            parts.append(scaled(x) ** powers[i])
    if x.dtype == np.float64:
        parts.append(x)
    return raw_ops.Pack(values=parts, axis=0), x.shape[-1] + len(parts)


def test_loops_branches_and_calls_mean_what_they_do_in_python(tmp_path):
    x = RNG.normal(size=(2, 3))
    y, n = run(tmp_path, mixed, "Mixed", x, outputs=2, powers="list {i: [3, 1, 2]}")
    np.testing.assert_allclose(y, [(2 * x + 0.1) ** 2, 2 * x + 0.1, -(x**3), x], rtol=1e-12)
    assert n == 7


@Composite("Again", **UNARY)
def again(x):
    return again(x)


@Composite("Waits", **UNARY)
def waits(x):
    while x:
        x = x - 1
    return x


@Composite("Peeks", **UNARY)
def peeks(x):
    if x > 0:
        return x
    return -x


@Composite("Misspelt", **UNARY)
def misspelt(x):
    return raw_ops.Rellu(features=x)


@Composite("Mistyped", **UNARY)
def mistyped(x):
    return raw_ops.LogicalNot(x=x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (again, "calls itself"),
        (waits, "`while x:`"),
        (peeks, "a tensor stands"),
        (misspelt, "Rellu"),
        (mistyped, "must be bool"),
    ],
)
def test_what_cannot_be_translated_is_refused_with_its_line(tmp_path, function, cause):
    line = function.__code__.co_firstlineno + 2
    with pytest.raises(ferroflow.Error, match=f"test_composites.py:{line}:.*{cause}"):
        run(tmp_path, function, function.__name__.title(), floats(2))


def test_mlir_that_recurses_is_refused(tmp_path):
    (tmp_path / "ops.mlir").write_text("""tfr.func @tf__again(%x: !tfr.tensor) -> !tfr.tensor {
      %y = tfr.call @tf__again(%x) : (!tfr.tensor) -> !tfr.tensor
      tfr.return %y : !tfr.tensor
    }""")
    with pytest.raises(ferroflow.Error, match=r"ops.mlir:2:.*tf.Again calls itself"):
        run(tmp_path, tmp_path / "ops.mlir", "Again", floats(2))


def test_an_unknown_op_is_refused_with_the_three_ways_on(tmp_path):
    with pytest.raises(ferroflow.UnimplementedError, match=r"Other.*--fallback.*--composites.*CustomOp"):
        run(tmp_path, ALL, "Other", floats(2))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.so", "absent.so"), ("graph.pbtxt", "cannot open TensorFlow"), ("", "holds none of")],
)
def test_a_library_that_is_not_tensorflow_is_refused(tmp_path, name, cause):
    with pytest.raises(ferroflow.Error, match=cause):
        ferroflow.load(graph(tmp_path, "Neg", [floats()]), fallback=tmp_path / name)
