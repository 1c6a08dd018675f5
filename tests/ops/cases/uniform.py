"""The nine `UniformQuantize*` ops: a seeded sweep over types, axes, scales and zero points."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, refused
from tensorflow.core.util.quantization import uniform_quant_ops_attr_pb2

from .quantization import PLAIN, QUANTIZED, codes

ROUNDS = 12


def uniform(name, operands, fed, **rest):
    """The first `fed` operands are inputs. The others are constants, as a model's weights are."""

    def build(*inputs):
        values = {key: tf.constant(x) for key, x in operands.items()}
        values |= dict(zip(operands, inputs, strict=False))
        values = {
            key: tf.bitcast(x, QUANTIZED[x.dtype]) if x.dtype.is_integer else x for key, x in values.items()
        }
        y = getattr(tf.raw_ops, name)(**values, **rest)
        return tf.bitcast(y, PLAIN[y.dtype]) if y.dtype in PLAIN else y

    return graph(name, build, *list(operands.values())[:fed])


def parameters(draw, prefix, shape, axis, dtype=np.int8, size=0.05, centered=False):
    count, limits = (() if axis < 0 else (shape[axis],)), np.iinfo(dtype)
    zeros = draw.integers(max(limits.min, -100), 100, *count) * (not centered)
    return {
        f"{prefix}scales": f32(size * draw.uniform(0.2, 3, *count)),
        f"{prefix}zero_points": i32(zeros),
        f"{prefix}quantization_axis": axis,
        f"{prefix}quantization_min_val": int(limits.min),
        f"{prefix}quantization_max_val": int(limits.max),
    }


def elementwise(draw, turn):
    shape, axis, dtype = (3, 5, 7), turn % 4 - 1, (np.int8, np.int32, np.uint8)[turn % 3]
    own, kind = parameters(draw, "", shape, axis, dtype), QUANTIZED[tf.as_dtype(dtype)]
    yield uniform("UniformQuantize", {"input": 4 * draw(*shape)}, 1, Tout=kind, **own)
    wide = draw.integers(-(10**6), 10**6, *shape)
    x = wide if dtype == np.int32 else codes(draw, *shape, dtype=dtype)
    yield uniform("UniformDequantize", {"input": x}, 1, Tout=tf.float32, **own)
    source = np.int8 if turn % 3 else np.int32
    yield uniform(
        "UniformRequantize",
        {"input": wide if source == np.int32 else codes(draw, *shape, dtype=source)},
        1,
        Tout=tf.qint8,
        **parameters(draw, "input_", shape, axis, source, 1e-5 if source == np.int32 else 0.05),
        **parameters(draw, "output_", shape, axis if turn % 2 else -1),
    )
    other, last = draw.integers(-(10**6), 10**6, *shape[turn % 3 :]), turn % 2
    yield uniform(
        "UniformQuantizedAdd",
        {"lhs": wide, "rhs": other},
        2,
        **parameters(draw, "lhs_", shape, 2 if last else -1, np.int32),
        **parameters(draw, "rhs_", other.shape, other.ndim - 1 if last else -1, np.int32),
        **parameters(draw, "output_", shape, 2 if last else -1, np.int32),
    )
    own = parameters(draw, "", shape, axis, np.int32)
    bounds = draw.integers(0, 10**6, 2, *own["scales"].shape)
    yield uniform(
        "UniformQuantizedClipByValue", {"operand": wide, "min": -bounds[0], "max": bounds[1]}, 1, **own
    )


def window(draw, turn):
    """The shapes of the input and the weights, the axes of the channels, and the attributes."""
    groups, spatial = (1, 1, 2, 6)[turn % 4], 1 if turn % 6 == 5 else 2
    padding = ("SAME", "VALID", "EXPLICIT")[turn % 3]
    attributes = {
        "padding": padding,
        "explicit_padding": draw.integers(0, 3, 2 * spatial).tolist() if padding == "EXPLICIT" else [],
        "window_strides": draw.integers(1, 3, spatial).tolist(),
        "rhs_dilation": draw.integers(1, 3, spatial).tolist(),
        "lhs_dilation": [2 if turn % 5 == 4 else 1] * spatial,
        "feature_group_count": groups,
        "batch_group_count": 2 if turn == 8 else 1,
    }
    image, kernel = (7, 6)[:spatial], (3, 2)[:spatial]
    if turn % 7 < 3:
        return (2, 6, *image), (12, 6 // groups, *kernel), (0, 1), attributes
    numbers = uniform_quant_ops_attr_pb2.UniformQuantizedConvolutionDimensionNumbersAttr(
        input_feature_dimension=spatial + 1,
        input_spatial_dimensions=range(1, spatial + 1),
        kernel_input_feature_dimension=spatial,
        kernel_output_feature_dimension=spatial + 1,
        kernel_spatial_dimensions=range(spatial),
        output_feature_dimension=spatial + 1,
        output_spatial_dimensions=range(1, spatial + 1),
    )
    attributes["dimension_numbers"] = numbers.SerializeToString()
    return (2, *image, 6), (*kernel, 6 // groups, 12), (spatial + 1, spatial + 1), attributes


def products(draw, turn):
    rows, depth, columns = draw.integers(1, 70, 3).tolist()
    layers = {"Dot": ((rows, depth), (depth, columns), (1, 1), {}), "Convolution": window(draw, turn)}
    for name, (x_shape, shape, (axis, result_axis), attributes) in layers.items():
        weights, fed = codes(draw, *shape, dtype=np.int8), 2 if turn % 5 == 3 else 1
        own = parameters(draw, "rhs_", shape, axis if turn % 2 else -1, centered=turn % 3 > 0)
        result = parameters(
            draw, "output_", [shape[axis]] * 4, result_axis if turn % 4 == 1 else -1, np.int32
        )
        operands = {"lhs": codes(draw, *x_shape, dtype=np.int8), "rhs": weights}
        both = parameters(draw, "lhs_", x_shape, -1) | own | result | attributes
        yield uniform(f"UniformQuantized{name}", operands, fed, Tout=tf.qint32, **both)
        operands["lhs"] = draw(*x_shape) + f32(turn % 3)
        yield uniform(f"UniformQuantized{name}Hybrid", operands, fed, Tout=tf.float32, **own, **attributes)


def cases(draw):
    for turn in range(ROUNDS):
        yield from elementwise(draw, turn)
        yield from products(draw, turn)
    halves, own = {"input": f32(np.arange(-6, 6) + 0.5)}, parameters(draw, "", (), -1) | {"Tout": tf.qint8}
    yield uniform("UniformQuantize", halves, 1, **own | {"scales": f32(1)})
    for wrong in ({"scales": f32([1, 2])}, {"quantization_axis": 1}):
        yield refused(uniform("UniformQuantize", halves, 1, **own | wrong))
