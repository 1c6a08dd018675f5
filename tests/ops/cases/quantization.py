"""Fake and real quantization, and Bitcast."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from kit import f32, i32, op, refused

QUANTIZED = {
    tf.uint8: tf.quint8,
    tf.int8: tf.qint8,
    tf.uint16: tf.quint16,
    tf.int16: tf.qint16,
    tf.int32: tf.qint32,
}
PLAIN = {quantized: plain for plain, quantized in QUANTIZED.items()}


def coded(op_name, /, **arguments):
    """As `op`, but integer inputs of rank 1 or more are codes, save for sizes. Codes come out as integers."""
    case = op(op_name, **arguments)
    sizes = [arguments.get(name) for name in ("size", "shape")]

    def build(*inputs):
        is_code = (
            x.ndim and x.dtype.kind in "iu" and not any(x is size for size in sizes) for x in case.inputs
        )
        inputs = [tf.bitcast(x, QUANTIZED[x.dtype]) if next(is_code) else x for x in inputs]
        return [
            tf.bitcast(y, PLAIN[y.dtype]) if y.dtype in PLAIN else y
            for y in tf.nest.flatten(case.function(*inputs))
        ]

    return replace(case, function=build)


def codes(draw, *shape, dtype=np.uint8):
    return draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)


def ends(pattern, low=-1.3, high=2.9):
    """The two ends of a range, named by a pattern such as `{}_input`."""
    return {pattern.format("min"): f32(low), pattern.format("max"): f32(high)}


def fake(draw):
    x = np.concatenate([3 * draw(24), f32(np.arange(-12, 12) / 8)]).reshape(4, 4, 3)
    for bits, narrow in ((8, False), (4, True), (16, False)):
        width = {"num_bits": bits, "narrow_range": narrow}
        yield op("FakeQuantWithMinMaxArgs", inputs=x, min=-0.125, max=63.625, **width)
        yield op("FakeQuantWithMinMaxArgsGradient", gradients=x + 9, inputs=x, min=-0.5, max=1.25, **width)
        yield op("FakeQuantWithMinMaxVars", inputs=x, **ends("{}"), **width)
        yield op(
            "FakeQuantWithMinMaxVarsPerChannel", inputs=x, **ends("{}", [-1, 0, 0.5], [2, 0, 3]), **width
        )
        for signed, given in np.ndindex(2, 2):
            flags = {
                "signed_input": bool(signed),
                "range_given": bool(given),
                "round_mode": "HALF_UP" if narrow else "HALF_TO_EVEN",
            }
            yield op("QuantizeAndDequantizeV2", input=x, **ends("input_{}", -32, 31.75), **width, **flags)
    yield op(
        "QuantizeAndDequantizeV4",
        input=x.astype(np.float64),
        input_min=[0.0] * 4,
        input_max=[0.0] * 4,
        axis=1,
    )
    yield op("QuantizeAndDequantizeV4", input=0 * x, **ends("input_{}"))
    yield op(
        "QuantizeAndDequantizeV3",
        input=x,
        **ends("input_{}", [-1, 0, -3], [1, 2, 1]),
        num_bits=i32(5),
        axis=2,
    )
    yield refused(op("FakeQuantWithMinMaxArgs", inputs=x, min=1, max=1))
    yield refused(op("FakeQuantWithMinMaxVars", inputs=x, **ends("{}"), num_bits=17))
    yield refused(op("FakeQuantWithMinMaxVars", inputs=x, **ends("{}", [0], [1])))
    yield refused(op("FakeQuantWithMinMaxVarsPerChannel", inputs=x, **ends("{}", [0, 0], [1, 1])))
    yield refused(op("QuantizeAndDequantizeV3", input=x, **ends("input_{}"), num_bits=i32(0)))
    yield refused(op("QuantizeAndDequantizeV4", input=x, **ends("input_{}", 2, 1), range_given=True))
    yield refused(op("QuantizeAndDequantizeV4", input=x, **ends("input_{}"), axis=3))


def conversions(draw):
    x, per_row = draw.uniform(-1.2, 2.8, 2, 12), ends("{}_range", [-1, 0.5], [2, 0.5])
    for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
        for plain, quantized in QUANTIZED.items():
            yield coded("QuantizeV2", input=x, **ends("{}_range"), T=quantized, mode=mode)
            yield coded(
                "Dequantize", input=codes(draw, 12, dtype=plain.as_numpy_dtype), **ends("{}_range"), mode=mode
            )
    for mode in ("MIN_COMBINED", "SCALED"):
        options = per_row | {"mode": mode, "narrow_range": True}
        yield coded("QuantizeV2", input=x, T=tf.qint8, axis=0, **options)
        yield coded("Dequantize", input=codes(draw, 3, 2, dtype=np.int8), axis=1, **options)
    yield refused(coded("QuantizeV2", input=x, **per_row, T=tf.qint8, mode="MIN_FIRST", axis=0))
    ties = {
        "input": f32(np.arange(-5, 6) / 2),
        **ends("{}_range", -128, 127),
        "T": tf.qint8,
        "mode": "SCALED",
    }
    yield coded("QuantizeV2", **ties, round_mode="HALF_TO_EVEN")
    yield coded("QuantizeV2", **ties)
    yield coded("Dequantize", input=codes(draw, 5), **ends("{}_range"), dtype=tf.bfloat16)
    yield refused(coded("QuantizeV2", input=x, **ends("{}_range", 2, 1), T=tf.quint8))
    yield refused(coded("QuantizeV2", input=x, **per_row, T=tf.quint8, axis=1))
    yield refused(coded("Dequantize", input=codes(draw, 5), **per_row))

    wide = {"input": codes(draw, 40, dtype=np.int32) // 3, **ends("input_{}", -9, 11)}
    yield coded("RequantizationRange", **wide)
    yield coded("QuantizeDownAndShrinkRange", **wide, out_type=tf.quint8)
    yield coded("Requantize", **wide, **ends("requested_output_{}"), out_type=tf.quint8)
    yield refused(coded("Requantize", **wide, **ends("requested_output_{}", 1, 2), out_type=tf.quint8))

    yield op("Bitcast", input=draw(3), type=tf.uint8)
    yield op("Bitcast", input=draw(3, 2, dtype=np.int32), type=tf.int64)
    yield op("Bitcast", input=draw(), type=tf.int32)
    yield refused(op("Bitcast", input=draw(3), type=tf.float64))


def arithmetic(draw):
    ranges = ends("{}_x") | ends("{}_y", 0.4, 7)
    for name in ("QuantizedAdd", "QuantizedMul"):
        for left, right in (((9,), (9,)), ((3, 4), (4,)), ((1,), (7,)), ((7,), (1,))):
            yield coded(name, x=codes(draw, *left), y=codes(draw, *right), **ranges)
        yield refused(coded(name, x=codes(draw, 2), y=codes(draw, 3), **ranges))
        yield refused(coded(name, x=codes(draw, 2), y=codes(draw, 2), **ranges | ends("{}_x", 1, 1)))
    ranges = ends("{}_input") | ends("{}_bias", -5, 0.7) | {"out_type": tf.qint32}
    for dtype in (np.uint8, np.int8):
        yield coded(
            "QuantizedBiasAdd",
            input=codes(draw, 3, 4, dtype=dtype),
            bias=codes(draw, 4, dtype=dtype),
            **ranges,
        )
    yield refused(coded("QuantizedBiasAdd", input=codes(draw, 3, 4), bias=codes(draw, 3), **ranges))
    for dtype, quantized in ((np.uint8, tf.quint8), (np.int32, tf.qint32)):
        for name in ("QuantizedRelu", "QuantizedRelu6"):
            yield coded(
                name, features=codes(draw, 12, dtype=dtype), **ends("{}_features", -4, 9), out_type=quantized
            )
        parts = [codes(draw, 2, size, dtype=dtype) for size in (3, 2)]
        bounds = {"input_mins": [f32(-1), f32(-3)], "input_maxes": [f32(2), f32(2.5)]}
        yield coded("QuantizedConcat", concat_dim=i32(1), values=parts, **bounds)
        for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            images = codes(draw, 2, 3, 4, 2, dtype=dtype)
            yield coded("QuantizedResizeBilinear", images=images, size=i32([5, 3]), **ends("{}"), **grid)
    yield refused(coded("QuantizedConcat", concat_dim=i32(0), values=parts, **bounds))
    yield refused(coded("QuantizedRelu", features=codes(draw, 2), **ends("{}_features", [0], [1])))
    yield coded("QuantizedReshape", tensor=codes(draw, 6), shape=i32([2, -1]), **ends("input_{}"))


def layers(draw):
    ranges = ends("{}_a") | ends("{}_b", -7, 3)
    for left, right in np.ndindex(2, 2):
        a, b = codes(draw, 3, 5), codes(draw, 5, 4)
        flips = {"transpose_a": bool(left), "transpose_b": bool(right)}
        yield coded("QuantizedMatMul", a=a.T if left else a, b=b.T if right else b, **ranges, **flips)
    yield refused(coded("QuantizedMatMul", a=a, b=a, **ranges))
    images = {"input": codes(draw, 2, 6, 8, 2), **ends("{}_input")}
    for padding in ("SAME", "VALID"):
        for stride in (1, 2, 5):
            window = {"strides": [1, stride, stride, 1], "padding": padding}
            yield coded(
                "QuantizedConv2D",
                **images,
                filter=codes(draw, 3, 2, 2, 3),
                **ends("{}_filter", -2, 1),
                **window,
            )
        for name in ("QuantizedMaxPool", "QuantizedAvgPool"):
            yield coded(name, **images, ksize=[1, 3, 2, 1], strides=[1, 2, 3, 1], padding=padding)
    yield refused(
        coded("QuantizedConv2D", **images, filter=codes(draw, 1, 1, 3, 3), **ends("{}_filter"), **window)
    )
    yield refused(coded("QuantizedAvgPool", **images | {"input": a}, ksize=[1] * 4, **window))

    given = {"output_range_given": True, "given_y_min": -1, "given_y_max": 1.5}
    for options in ({}, given):
        yield coded("QuantizedInstanceNorm", x=codes(draw, 2, 3, 2, 2), **ends("x_{}"), **options)
    statistics = {"t": codes(draw, 1, 2, 3, 2), **ends("t_{}")}
    for name in ("m", "v", "beta", "gamma"):
        statistics |= {name: codes(draw, 2), **ends(name + "_{}", 0, 3)}
    for scales in (False, True):
        options = {"out_type": tf.qint32, "variance_epsilon": 1e-3, "scale_after_normalization": scales}
        yield coded("QuantizedBatchNormWithGlobalNormalization", **statistics, **options)


def cases(draw):
    for group in (fake, conversions, arithmetic, layers):
        yield from group(draw)
