"""Special functions, functions of complex numbers, and bit functions."""

import itertools

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, op, refused

EDGES = [0, 1, -1, -2, 0.5, 2, np.inf, -np.inf, np.nan]
SPREAD = [1e-20, 1e-3, 0.3, 0.9, 0.999999, 1.7, 2.1, 6.4, 6.6, 11, 19.9, 20.1, 41, 43, 80, 300.5]
UNARY = """Lgamma Digamma Erfinv Ndtri BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0
BesselK0e BesselK1 BesselK1e BesselY0 BesselY1 Dawsn Expint FresnelCos FresnelSin Spence"""
COMPLEX = """Sign Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sigmoid Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan
Asinh Acosh Atanh"""


def precise(name, *inputs):
    """Compares to about nine digits, each result on its own scale, by magnifying its logarithm."""

    def build(*operands):
        y = getattr(tf.raw_ops, name)(**dict(zip(names, operands, strict=True)))
        magnified = 1e5 * tf.math.log(tf.abs(y) + 1e-300)
        return tf.sign(y), tf.sin(magnified) + 2

    names = {"Zeta": "xq", "Betainc": "abx"}.get(name, "ax"[-len(inputs) :])
    return graph(name, build, *(np.array(x, np.float64) for x in inputs))


def grid(*axes):
    return np.array(list(itertools.product(*axes))).T


def special(draw):
    for name in UNARY.split():
        yield op(name, x=np.array([*EDGES, -0.3, -2.6, -25.2]))
        # TensorFlow adds 1 to the operand of Erfinv, which loses a tiny one.
        yield precise(name, SPREAD[name == "Erfinv" :])
        yield op(name, x=draw.uniform(0, 1, 2, 3))
    yield op("Lgamma", x=draw(4, dtype=np.float16))
    sizes = [0.01, 0.7, 3, 28, 400]
    for name in ("Igamma", "Igammac"):
        a, x = grid([-1, 0, 2, np.nan], [-1, 0, 3, np.inf, np.nan])
        yield op(name, a=a, x=x)
        yield precise(name, *grid(sizes, sizes))
        yield op(name, a=np.float64(120000), x=120000 + np.array([-900.0, -5, 0, 20, 700]))
        yield op(name, a=abs(draw(2, 1)), x=abs(draw(3)))
    x, q = grid([0.5, 1, 2, 2.5, 3, np.nan], [-2, -1.3, 0, 1, np.inf])
    yield op("Zeta", x=x, q=q)
    yield precise("Zeta", *grid([1.01, 2, 7.5, 60], sizes))
    a, x = grid([-1, 0, 0.5, 1, 2], [-1.3, 0, 2])
    yield op("Polygamma", a=a, x=x)
    yield precise("Polygamma", *grid([1, 2, 9], sizes))
    a, b, x = grid([0, 2, np.nan], [-1, 3], [-1, 0, 0.5, 1, 2])
    yield op("Betainc", a=a, b=b, x=x)
    yield precise("Betainc", *grid(sizes[:4], sizes[:4], [0.01, 0.4, 0.97]))
    yield op("Betainc", a=f32(2), b=abs(draw(2, 2)), x=f32(0.3))
    for name in ("Igamma", "Igammac", "Polygamma"):
        yield refused(op(name, a=draw(2), x=draw(3)))
    yield refused(op("Zeta", x=draw(2), q=draw(3)))
    yield refused(op("Betainc", a=draw(1), b=draw(), x=draw(3)))
    yield refused(op("Betainc", a=draw(2), b=draw(3), x=draw(3)))


def complex_numbers(draw):
    on_cuts = np.array([complex(*z) for z in grid([-2, 2], [0.0, -0.0]).T] + [2j, 0, 1e-9 + 1e-9j, 3 - 4j])
    for name in COMPLEX.split():
        yield op(name, x=2 * draw(8, dtype=np.complex64))
        yield op(name, x=on_cuts)
    for name in ("Tanh", "Sigmoid", "Asinh", "Acos"):
        yield op(name, x=np.array([500 + 1j, -500 - 2j]))
    x, y = draw(2, 3, dtype=np.complex64), draw(3, dtype=np.complex64)
    x[0, 0] = y[1] = 0
    for name in ("Pow", "SquaredDifference", "DivNoNan", "MulNoNan", "Xlogy", "Xlog1py"):
        yield op(name, x=x, y=y)
    yield op("Xdivy", x=x, y=y + 1)
    yield op("Pow", x=np.complex128(0), y=np.complex128([0, 1, 2, 0.5]))
    yield op(
        "ClipByValue", t=x, clip_value_min=np.complex64(-0.5 - 0.1j), clip_value_max=np.complex64(1 + 0.2j)
    )
    yield op("BatchMatMulV2", x=draw(2, 3, 2, dtype=np.complex64), y=x, adj_x=True, adj_y=True)
    yield refused(op("Pow", x=x, y=y[:2]))


def bits(draw):
    for dtype in (np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64):
        info = np.iinfo(dtype)
        x = np.array([[info.min], [info.max], [5]], dtype)
        for name in ("LeftShift", "RightShift"):
            yield op(name, x=x, y=np.array([0, 3, info.bits - 1, info.bits, info.min, info.max], dtype))
        yield op("PopulationCount", x=x)
    for dtype in (np.float32, np.float64):
        x = draw(5, dtype=dtype)
        yield graph("NextAfter", lambda x, y: tf.math.nextafter(x, y) - x, x, np.array([[9], [-9]], dtype))
    pairs = [
        ("float64", "float32"),
        ("float32", "float16"),
        ("float32", "bfloat16"),
        ("complex128", "complex64"),
    ]
    for source, target in [*pairs, ("complex64", "float16"), ("float64", "bfloat16"), ("float32", "int32")]:

        def loss(x, target=target):
            return x - tf.raw_ops.Cast(x=tf.raw_ops.Cast(x=x, DstT=target, Truncate=True), DstT=x.dtype)

        yield graph("Cast", loss, draw(8, dtype=source))
    for name in ("LeftShift", "RightShift"):
        yield refused(op(name, x=i32([1, 2]), y=i32([1, 2, 3])))
    yield refused(op("NextAfter", x1=draw(2), x2=draw(3)))


def arithmetic(draw):
    yield op("TruncateDiv", x=draw(2, 3, dtype=np.int32), y=i32([3, -3, 7]))
    yield op("TruncateDiv", x=9 * draw(2, 3), y=f32([2, -3, 0]))
    yield op("ApproximateEqual", x=f32([1, 1, np.nan, 2]), y=f32([1.25, 1.5, np.nan, 2]), tolerance=0.25)
    yield op(
        "AccumulateNV2", inputs=[draw(2, 3), draw(2, 3), draw(2, 3)], shape=tf.TensorShape([2, 3]).as_proto()
    )
    for dtype in (np.float32, np.float16, np.int32, np.complex64):
        yield op("EuclideanNorm", input=draw(2, 3, 2, dtype=dtype), axis=i32([0, -1]), keep_dims=True)
    yield op("EuclideanNorm", input=draw(3), axis=i32([]))
    yield refused(op("EuclideanNorm", input=draw(3), axis=i32(1)))
    yield refused(op("TruncateDiv", x=i32([1, 2]), y=i32([1, 2, 3])))
    yield refused(op("ApproximateEqual", x=draw(2), y=draw()))


def cases(draw):
    for group in (special, complex_numbers, bits, arithmetic):
        yield from group(draw)
