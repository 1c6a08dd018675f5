"""Elementwise ops, activations and reductions."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused

EDGES = f32([0, -0.0, 0.5, -1.5, 2.5, 30, -30, np.inf, -np.inf, np.nan])
UNARY = """Neg Abs Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos Tan
Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Floor Ceil Round Rint IsNan IsInf IsFinite"""
BINARY = "Add AddV2 Sub Mul Div FloorDiv Mod TruncateMod FloorMod Maximum Minimum SquaredDifference"
COMPARISONS = "Less LessEqual Greater GreaterEqual Equal NotEqual"


def elementwise(draw):
    for name in UNARY.split():
        yield op(name, x=np.concatenate([EDGES, draw(9)]))
    for name in [*BINARY.split(), *COMPARISONS.split()]:
        yield op(name, x=draw(2, 1, 5), y=draw(3, 1))
        yield op(name, x=draw(2, 4, dtype=np.int64), y=i64([3, -3, 7, 1]))
    for name in ("RealDiv", "Pow", "Atan2", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"):
        yield op(name, x=f32([0, 1.5, 2, 0, 3]), y=f32([2, 0, 3, 0, 0.5]))
    for exponent in (1, 2, 3):
        yield op("Pow", x=draw(5), y=f32(exponent))
    for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield op(name, x=draw(6, dtype=np.int16), y=draw(6, dtype=np.int16))
    for name in ("LogicalAnd", "LogicalOr"):
        yield op(name, x=draw(2, 4, dtype=bool), y=draw(4, dtype=bool))
    yield op("LogicalNot", x=draw(5, dtype=bool))
    yield op("Invert", x=draw(5, dtype=np.uint8))
    for dtype in (np.float16, np.float64, np.complex64, np.uint8):
        yield op("Mul", x=draw(7, dtype=dtype), y=draw(dtype=dtype))
    for target in (np.int32, np.float16, np.float64, bool, np.complex64):
        yield op("Cast", x=10 * draw(6), DstT=target)
    yield op("Cast", x=i64([1 << 40, -1, 300]), DstT=np.uint8)
    yield op("AddV2", x=draw(0, 3), y=draw(3))
    yield op("AddN", inputs=[draw(2, 3), draw(2, 3), draw(2, 3)])
    yield op("ClipByValue", t=draw(2, 3), clip_value_min=f32(-0.5), clip_value_max=abs(draw(2, 3)))
    for shape in ((), (2,), (2, 2)):
        yield op("Select", condition=draw(*shape, dtype=bool), x=draw(2, 2), y=draw(2, 2))
    yield op("SelectV2", condition=draw(3, dtype=bool), t=draw(2, 1), e=draw())
    yield refused(op("AddV2", x=draw(2), y=draw(3)))
    yield refused(op("FloorDiv", x=i32([1, 2]), y=i32([1, 0])))
    yield refused(op("Pow", x=i32([2]), y=i32([-1])))
    yield refused(op("AddN", inputs=[draw(2, 3), draw(3)]))
    yield refused(op("Select", condition=draw(3, dtype=bool), x=draw(2, 3), y=draw(2, 3)))


def activations(draw):
    for name in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"):
        yield op(name, features=np.concatenate([EDGES, draw(9)]))
    for name in ("Softmax", "LogSoftmax"):
        yield op(name, logits=40 * draw(2, 3, 5))
        yield op(name, logits=draw(70))
        yield op(name, logits=draw(2, 4, dtype=np.float64))
    yield op("BiasAdd", value=draw(2, 3, 4), bias=draw(4))
    yield op("BiasAdd", value=draw(2, 3, 2, 3), bias=draw(3), data_format="NCHW")
    yield refused(op("BiasAdd", value=draw(2, 3), bias=draw(1)))


def reductions(draw):
    x = draw(3, 4, 5)
    for name in ("Sum", "Mean", "Prod", "Max", "Min"):
        yield op(name, input=x, axis=i32([0, 2]))
        yield op(name, input=x, axis=i64(-1), keep_dims=True)
        yield op(name, input=draw(2, 3, dtype=np.int32), axis=i32(0))
        yield op(name, input=draw(2, 0), axis=i32([1]), keep_dims=True)
    for name in ("All", "Any"):
        yield op(name, input=draw(4, 2, dtype=bool), axis=i32(1))
    for name in ("ArgMax", "ArgMin"):
        yield op(name, input=draw.integers(0, 3, 3, 9).astype(np.float32), dimension=i32(-1))
        yield op(name, input=x, dimension=i64(0), output_type=np.int32)
    yield op("Sum", input=x, axis=i32([]))
    yield refused(op("Sum", input=x, axis=i32([3])))
    yield refused(op("Sum", input=x, axis=i32([1, -2])))
    yield refused(op("ArgMax", input=draw(2, 0), dimension=i32(1)))


def cancellations(draw):
    """Results that are all rounding error, scaled up so that their last bits count."""
    for length in range(2, 8):
        rows = draw(11, length)
        rows -= rows.mean(1, keepdims=True)
        yield graph("short_sums", lambda x: (tf.reduce_sum(x, 1) * 1e7, tf.reduce_mean(x * 2, 1) * 1e7), rows)
    yield graph("small_tanh", lambda x: (tf.tanh(x) - x) * 1e6, f32([-0.017660754, 0.012483823]))


def cases(draw):
    for group in (elementwise, activations, reductions, cancellations):
        yield from group(draw)
