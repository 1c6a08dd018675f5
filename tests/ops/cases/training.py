"""Normalizations, losses, gradients, and the fused ops of optimized graphs."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused
from tensorflow.core.framework.attr_value_pb2 import AttrValue


def first(count, case):
    """Drops the results whose contents TensorFlow leaves open."""
    return replace(case, function=lambda *inputs: case.function(*inputs)[:count])


def batch_norms(draw):
    vectors = {"scale": draw(3), "offset": draw(3), "mean": draw(3), "variance": draw.uniform(0.5, 2, 3)}
    unset = vectors | {"mean": f32([]), "variance": f32([])}
    x = draw(2, 3, 4, 3)
    yield first(3, op("FusedBatchNorm", x=x, **unset))
    yield first(3, op("FusedBatchNormV2", x=x.astype(np.float16), **vectors, exponential_avg_factor=0.25))
    yield first(3, op("FusedBatchNormV3", x=x, **vectors, data_format="NCHW", exponential_avg_factor=0.1))
    yield first(3, op("FusedBatchNormV3", x=draw(2, 2, 2, 2, 3), **unset, data_format="NDHWC", epsilon=0.1))
    yield first(3, op("FusedBatchNormV3", x=x[:1, :1, :1], **unset))
    yield refused(op("FusedBatchNormV3", x=x[0], **vectors))
    yield refused(op("FusedBatchNormV3", x=x[..., :2], **vectors))
    yield refused(op("FusedBatchNormV3", x=x, **unset, exponential_avg_factor=0.5))

    def step(x, dy, scale, offset, mean, variance, **attrs):
        y, *_ = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, **attrs)
        return tf.gradients(y, [x, scale, offset], dy)

    for attrs in ({"is_training": True}, {"is_training": False}, {"data_format": "NCHW"}):
        yield graph(
            "batch_norm_step", lambda *x, a=attrs: step(*x, **a), x, draw(*x.shape), *vectors.values()
        )
    saved = {"scale": draw(3), "reserve_space_1": x.mean((0, 1, 2)), "reserve_space_2": x.var((0, 1, 2))}
    for name in ("FusedBatchNormGrad", "FusedBatchNormGradV2"):
        yield first(3, op(name, y_backprop=draw(*x.shape), x=x, **saved))
        yield refused(op(name, y_backprop=x[:1], x=x, **saved))


def responses(draw):
    x = draw(1, 2, 2, 7)
    for attrs in (
        {},
        {"depth_radius": 2, "alpha": 0.3, "beta": 0.75},
        {"depth_radius": 9, "bias": 2, "beta": 0.3},
    ):
        yield op("LRN", input=x, **attrs)
        yield graph(
            "LRNGrad", lambda x, dy, a=attrs: tf.gradients(tf.nn.lrn(x, **a), x, dy), x, draw(*x.shape)
        )
    yield refused(op("LRN", input=x[0]))


def losses(draw):
    dense, sparse = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"
    for dtype in (np.float32, np.float64):
        yield op(dense, features=draw(3, 5, dtype=dtype), labels=draw.uniform(0, 1, 3, 5, dtype=dtype))
        yield op(sparse, features=draw(3, 5, dtype=dtype), labels=i64([4, 0, 2]))
        yield op("L2Loss", t=draw(3, 2, 4, dtype=dtype))
    yield op(dense, features=draw(3, 1), labels=draw.uniform(0, 1, 1, 4))
    yield op(sparse, features=f32([[1, -np.inf, 2]]), labels=i32([0]))
    yield op(sparse, features=draw(0, 3), labels=i32([]))
    yield op("L2Loss", t=draw(0, 2))
    yield refused(op(dense, features=draw(3, 2), labels=draw(3, 4)))
    yield refused(op(dense, features=draw(3), labels=draw(3)))
    for logits, labels in (
        ((2, 3), [0, 3]),
        ((2, 3), [0, -1]),
        ((2, 3), [0]),
        ((2, 0), [0, 0]),
        ((2,), [0, 0]),
    ):
        yield refused(op(sparse, features=draw(*logits), labels=i32(labels)))
    for dtype in (np.float32, np.float16, np.int32, np.complex64):
        yield op(
            "EuclideanNorm", input=draw(3, 2, 4, dtype=dtype), axis=i32([0, -1]), keep_dims=dtype == np.int32
        )
    yield refused(op("EuclideanNorm", input=draw(3), axis=i32(1)))
    yield op("IsotonicRegression", input=draw(3, 9))
    yield op("IsotonicRegression", input=draw(2, 9, dtype=np.int32), output_dtype=tf.float64)


def gradients(draw):
    points = f32([-7, -1, -0.3, 0, 0.4, 3, 6, 8])
    operands = {
        name: ("features", "gradients") for name in ("Relu", "Relu6", "LeakyRelu", "Softplus", "Softsign")
    }
    operands |= {name: ("outputs", "gradients") for name in ("Elu", "Selu")}
    operands |= {name: ("y", "dy") for name in ("Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal", "Inv")}
    for name, (at, gradient) in operands.items():
        yield op(f"{name}Grad", **{at: points, gradient: draw(8)})
        yield refused(op(f"{name}Grad", **{at: points, gradient: draw(7)}))
    for data_format in ("NHWC", "NCHW"):
        yield op("BiasAddGrad", out_backprop=draw(2, 3, 4, 5), data_format=data_format)
    yield op("BiasAddGrad", out_backprop=draw(0, 3))
    yield refused(op("BiasAddGrad", out_backprop=draw(3)))
    for a, b in (
        ([2, 1, 3], [2, 1, 3]),
        ([2, 1, 3], [1, 3]),
        ([], [1]),
        ([4, 1], [3, 1, 5]),
        ([0, 1], [1, 1]),
    ):
        yield op("BroadcastGradientArgs", s0=i32(a), s1=i32(b))
    yield refused(op("BroadcastGradientArgs", s0=i64([2, 3]), s1=i64([2])))
    yield refused(op("BroadcastGradientArgs", s0=i64(2), s1=i64([2])))
    yield op("ConcatOffset", concat_dim=i32(-2), shape=[i32([2, 3, 5]), i32([2, 7, 5]), i32([2, 1, 5])])
    for axis, other in ((2, [2, 3]), (0, [2, 4]), (0, [2])):
        yield refused(op("ConcatOffset", concat_dim=i32(axis), shape=[i32([2, 3]), i32(other)]))
    cut = {
        "shape": i32([3, 4, 5]),
        "begin": i32([1, 0, 4]),
        "end": i32([2, 0, 0]),
        "strides": i32([1, 1, -2]),
    }
    yield op("StridedSliceGrad", **cut, dy=draw(4, 2), shrink_axis_mask=1, end_mask=2)
    yield op("StridedSliceGrad", **cut, dy=draw(1, 1, 2, 5), new_axis_mask=2)
    yield refused(op("StridedSliceGrad", **cut, dy=draw(4, 2)))
    for mode in ("REFLECT", "SYMMETRIC"):
        yield op("MirrorPadGrad", input=draw(6, 2, 7), paddings=i32([[1, 2], [0, 0], [2, 1]]), mode=mode)
        yield refused(op("MirrorPadGrad", input=draw(6), paddings=i32([[3, 2]]), mode=mode))


def attribute(value):
    match value:
        case [str(), *_]:
            return AttrValue(list={"s": [text.encode() for text in value]})
        case [tf.DType(), *_]:
            return AttrValue(list={"type": [dtype.as_datatype_enum for dtype in value]})
        case tf.DType():
            return AttrValue(type=value.as_datatype_enum)
        case str():
            return AttrValue(s=value.encode())
        case list():
            return AttrValue(list={"i": value})
    return AttrValue(**{type(value).__name__[0]: value})


def private(name, *inputs, **attrs):
    """A case of an op that has no Python wrapper."""

    def build(*operands):
        values = {key: attribute(value) for key, value in (attrs | {"T": tf.float32}).items()}
        return (
            tf.compat.v1.get_default_graph().create_op(name, [*operands], name="y", attrs=values).outputs[0]
        )

    return graph(name, build, *inputs)


def fused(draw):
    x, kernel = draw(1, 4, 4, 2), draw(2, 2, 2, 3)
    statistics = [draw(3), draw(3), draw(3), draw.uniform(0.5, 2, 3)]
    for steps, args in (
        (["BiasAdd"], statistics[:1]),
        (["BiasAdd", "LeakyRelu"], statistics[:1]),
        (["FusedBatchNorm", "Relu6"], statistics),
    ):
        attrs = {
            "fused_ops": steps,
            "num_args": len(args),
            "TArgs": [tf.float32] * len(args),
            "num_host_args": 0,
        }
        yield private("_FusedConv2D", x, kernel, *args, **attrs, strides=[1, 1, 1, 1], padding="SAME")
    for activation in ("Relu", "Elu", "Tanh", "Sigmoid", "GeluExact", "GeluApproximate"):
        steps = ["BiasAdd", activation]
        case = private(
            "_FusedMatMul", draw(2, 4), draw(3, 4), draw(3), fused_ops=steps, num_args=1, transpose_b=True
        )
        if activation.startswith("Gelu"):
            rough = activation == "GeluApproximate"
            case.equivalent = lambda x, w, b, rough=rough: tf.nn.gelu(x @ tf.transpose(w) + b, rough)
        yield case
    attrs = {"U": tf.float32, "num_side_inputs": 1, "activation_mode": "Relu", "is_training": False}
    yield replace(
        private("_FusedBatchNormEx", draw(1, 2, 2, 4), *draw.uniform(1, 2, 4, 4), draw(1, 2, 2, 4), **attrs),
        equivalent=lambda x, s, o, m, v, side: tf.nn.relu(
            tf.nn.batch_normalization(x, m, v, o, s, 1e-4) + side
        ),
    )


def cases(draw):
    for group in (batch_norms, responses, losses, gradients, fused):
        yield from group(draw)
