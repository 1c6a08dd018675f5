"""Transposed and N-D convolution, pooling in all its forms, patches, and their gradients."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from kit import graph, i32, i64, op, refused

ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]
SAME = {"strides": TWOS, "padding": "SAME"}


def convolutions(draw):
    for dtype in (np.float64, np.int32):
        yield op("Conv2D", input=draw(2, 5, 4, 3, dtype=dtype), filter=draw(3, 2, 3, 2, dtype=dtype), **SAME)
    x = draw(2, 5, 4, 4, dtype=np.float64)
    yield op("Conv2D", input=x, filter=draw(2, 2, 2, 6, dtype=np.float64), **SAME)
    yield op("DepthwiseConv2dNative", input=x, filter=draw(2, 3, 4, 2, dtype=np.float64), **SAME)
    yield op("Conv", input=draw(2, 5, 4, 3), filter=draw(2, 2, 3, 2), **SAME)
    yield op("Conv", input=draw(2, 3, 5, 4, 3), filter=draw(2, 2, 3, 2), batch_dims=2, **SAME)
    yield op("Conv", input=draw(5, 4, 3), filter=draw(2, 2, 3, 2), batch_dims=0, **SAME)
    yield op("Conv", input=draw(1, 3, 4, 4, 2), filter=draw(2, 2, 2, 2, 3), strides=[1] * 5, padding="VALID")
    yield refused(op("Conv", input=draw(2, 5, 4, 4), filter=draw(2, 2, 2, 2), groups=2, **SAME))
    yield refused(op("Conv", input=draw(2, 5, 4), filter=draw(2, 4, 2), **SAME))
    yield refused(op("Conv", input=draw(2, 5, 4, 3), filter=draw(2, 2, 2, 2), **SAME))
    for mode in ("REFLECT", "SYMMETRIC"):
        margins = i32([[0, 0], [1, 2], [2, 0], [0, 0]])
        x, kernel = draw(1, 4, 5, 2), draw(3, 3, 2, 2)
        yield op("FusedPadConv2D", input=x, paddings=margins, filter=kernel, mode=mode, **SAME)
        resize = {"size": i32([6, 3]), "resize_align_corners": mode == "REFLECT", "mode": mode}
        yield op("FusedResizeAndPadConv2D", input=x, paddings=margins, filter=kernel, **resize, **SAME)


def both_gradients(draw, name, shape, kernel_shape, dtype=np.float32, suffix="", **attrs):
    x, kernel = draw(*shape, dtype=dtype), draw(*kernel_shape, dtype=dtype)
    with tf.Graph().as_default():
        dy = draw(*getattr(tf.raw_ops, name)(input=x, filter=kernel, **attrs).shape, dtype=dtype)
    attrs["out_backprop"] = dy
    yield op(f"{name}BackpropInput{suffix}", input_sizes=i32(shape), filter=kernel, **attrs)
    if dtype != np.int32:
        yield op(f"{name}BackpropFilter{suffix}", input=x, filter_sizes=i32(kernel_shape), **attrs)


def banded_filter_gradient(x):
    """Has so many pixels that they are taken in parts of several bands."""
    image = tf.sin(x * tf.reshape(tf.range(2 * 61 * 47, dtype=tf.float32), [2, 61, 47, 1]) % 11) + 1
    return tf.raw_ops.Conv2DBackpropFilter(
        input=image, filter_sizes=[3, 3, 16, 2], out_backprop=image[..., :2], strides=[1] * 4, padding="SAME"
    )


def upsampling_block(x, kernel, bias, scale):
    shape = tf.shape(x)
    y = tf.nn.conv2d_transpose(x, kernel, [shape[0], shape[1] * 3, shape[2] * 2, 3], [3, 2])
    return tf.nn.relu((y + bias) * scale)


def spaced(kernel, dilations):
    """The filter that acts as `kernel` does when dilated."""
    out = np.zeros(
        [(size - 1) * step + 1 for size, step in zip(kernel.shape, dilations, strict=True)], np.float32
    )
    out[:: dilations[0], :: dilations[1]] = kernel
    return out


def transposed(draw):
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 4, 1, 0, 3, 0, 0]}
    for padding in ({"padding": "SAME"}, {"padding": "VALID"}, explicit):
        for kernel, strides in (((3, 2), ONES), ((3, 4), TWOS), ((5, 1), [1, 4, 3, 1])):
            yield from both_gradients(
                draw, "Conv2D", (2, 7, 6, 2), (*kernel, 2, 3), strides=strides, **padding
            )
    for dtype in (np.float64, np.int32):
        yield from both_gradients(draw, "Conv2D", (1, 5, 4, 2), (3, 3, 2, 3), dtype, **SAME)
    yield from both_gradients(draw, "Conv2D", (0, 5, 4, 2), (3, 3, 2, 3), **SAME)
    for multiplier, dtype in ((1, np.float32), (2, np.float32), (2, np.float64)):
        yield from both_gradients(
            draw, "DepthwiseConv2dNative", (2, 5, 4, 3), (3, 2, 3, multiplier), dtype, **SAME
        )
    for padding in ("SAME", "VALID"):
        steps = {"strides": [1, 2, 1, 3, 1], "padding": padding}
        yield from both_gradients(draw, "Conv3D", (1, 4, 3, 5, 2), (3, 2, 2, 2, 3), suffix="V2", **steps)
    yield graph("upsampling_block", upsampling_block, draw(2, 3, 3, 4), draw(2, 3, 3, 4), draw(3), draw(3))

    kernel, dy, sizes = draw(3, 3, 2, 3), draw(1, 4, 3, 3), i32([1, 7, 6, 2])
    back = {"input_sizes": sizes, "filter": kernel, "out_backprop": dy} | SAME
    yield op("Conv2DBackpropInput", **back | {"input_sizes": sizes[1:3]})
    wide = spaced(kernel, [2, 3, 1, 1])
    yield replace(
        op("Conv2DBackpropInput", **back, dilations=[1, 2, 3, 1]),
        equivalent=lambda *_: tf.nn.conv2d_transpose(dy, wide, sizes, 2),
    )
    first = {
        "input_sizes": i32([1, 2, 7, 6]),
        "out_backprop": dy.transpose(0, 3, 1, 2),
        "strides": [1, 1, 2, 2],
    }
    yield replace(
        op("Conv2DBackpropInput", **back | first, data_format="NCHW"),
        equivalent=lambda *_: tf.transpose(tf.nn.conv2d_transpose(dy, kernel, sizes, 2), [0, 3, 1, 2]),
    )
    for bad in ([1, 9, 6, 2], [2, 7, 6, 2], [1, 7, 6, 3], [1, -7, 6, 2], [7, 6, 2], [[1, 7, 6, 2]]):
        yield refused(op("Conv2DBackpropInput", **back | {"input_sizes": i32(bad)}))
    yield refused(op("Conv2DBackpropInput", **back | {"out_backprop": dy[..., :2]}))
    for bad in ([3, 3, 2, 4], [3, 3, 5, 3], [3, 3, 2]):
        yield refused(
            op("Conv2DBackpropFilter", input=draw(*sizes), filter_sizes=i32(bad), out_backprop=dy, **SAME)
        )


def with_gradient(forward, backward, **attrs):
    def build(x, dy):
        y = getattr(tf.raw_ops, forward)(input=x, **attrs)
        return y, getattr(tf.raw_ops, backward)(orig_input=x, orig_output=y, grad=dy, **attrs)

    return build


def unpooled(x, dy, **attrs):
    y, argmax = tf.raw_ops.MaxPoolWithArgmax(input=x, **attrs)
    return y, argmax, tf.raw_ops.MaxPoolGradWithArgmax(input=x, grad=dy, argmax=argmax, **attrs)


def poolings(draw):
    window = {"ksize": [1, 3, 2, 1]} | SAME
    computed = {"ksize": i32([1, 3, 2, 1]), "strides": i32(TWOS), "padding": "SAME"}
    for dtype in (np.float64, np.int8, np.int64, np.uint16):
        yield op("MaxPool", input=draw(2, 5, 4, 3, dtype=dtype), **window)
    yield op("AvgPool", value=draw(2, 5, 4, 3, dtype=np.float64), **window)
    across = {"ksize": [1, 1, 1, 3], "strides": [1, 1, 1, 3], "padding": "SAME"}
    for dtype in (np.float32, np.float64):
        yield op("MaxPool", input=draw(2, 2, 3, 6, dtype=dtype), **across)
    yield op("MaxPoolWithArgmax", input=draw(1, 2, 2, 6), **across)
    yield refused(op("MaxPool", input=draw(2, 2, 3, 4, dtype=np.float64), **across))

    x, dy = draw(2, 5, 4, 3), draw(2, 3, 2, 3)
    ties = draw.integers(0, 3, 2, 5, 4, 3).astype(np.float64)
    yield op("MaxPoolV2", input=x, **computed)
    yield op("MaxPoolGradV2", orig_input=x, orig_output=dy, grad=dy, **computed)
    yield graph("MaxPoolGrad", with_gradient("MaxPool", "MaxPoolGrad", **window), x, dy)
    yield graph("MaxPoolGrad", with_gradient("MaxPool", "MaxPoolGrad", **window), ties, dy.astype(np.float64))
    yield graph("argmax", lambda x, dy: unpooled(x, dy, **window), ties, dy.astype(np.float64))
    yield graph("argmax", lambda x, dy: unpooled(x, dy, **window, include_batch_in_index=True), x, dy)
    yield op("MaxPoolWithArgmax", input=draw(2, 5, 4, 3, dtype=np.int32), Targmax=tf.int32, **window)
    yield op("AvgPoolGrad", orig_input_shape=i32(x.shape), grad=dy, **window)
    cube = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 1, 2, 1], "padding": "SAME"}
    volume, small = draw(2, 3, 3, 4, 2), draw(2, 2, 3, 2, 2)
    yield graph("MaxPool3DGrad", with_gradient("MaxPool3D", "MaxPool3DGrad", **cube), volume, small)
    yield op("AvgPool3DGrad", orig_input_shape=i32(volume.shape), grad=small, **cube)

    yield refused(op("MaxPoolV2", input=x, **computed | {"ksize": i32([1, 3, 2])}))
    yield refused(op("MaxPoolV2", input=x, **computed | {"ksize": i32([2, 1, 1, 1])}))
    yield refused(op("MaxPoolV2", input=x, **computed | {"ksize": i32([1, 0, 1, 1])}))
    wide = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 3, 0, 0, 0, 0, 0]}
    yield refused(op("MaxPool", input=x, **window | wide))
    yield refused(op("MaxPoolWithArgmax", input=x[0], **window))
    yield refused(op("MaxPoolGrad", orig_input=x, orig_output=x, grad=dy, **window))
    yield refused(op("MaxPoolGrad", orig_input=x, orig_output=dy, grad=x, **window))
    yield refused(op("MaxPoolGradWithArgmax", input=x, grad=dy, argmax=i64([1]), **window))
    yield refused(op("AvgPoolGrad", orig_input_shape=i32([2, 5, 4]), grad=dy, **window))
    yield refused(op("AvgPool3DGrad", orig_input_shape=i32([2, 3, 3, 4]), grad=small, **cube))


def patches(draw):
    for dtype, padding in ((np.float32, "SAME"), (np.uint8, "VALID"), (np.float64, "SAME")):
        steps = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": padding}
        x = draw(2, 5, 6, 2, dtype=dtype)
        yield op("ExtractImagePatches", images=x, ksizes=[1, 2, 3, 1], **steps)
        yield op("Dilation2D", input=x, filter=draw(2, 3, 2, dtype=dtype), **steps)
        cube = {"ksizes": [1, 2, 1, 3, 1], "strides": [1, 1, 2, 2, 1], "padding": padding}
        yield op("ExtractVolumePatches", input=draw(1, 3, 3, 4, 2, dtype=dtype), **cube)
    yield refused(op("ExtractImagePatches", images=x[0], ksizes=ONES, **steps))
    yield refused(op("ExtractVolumePatches", input=x, **cube))
    yield refused(op("Dilation2D", input=x, filter=draw(2, 3, 3, dtype=dtype), **steps))
    yield refused(op("Dilation2D", input=x, filter=draw(2, 2, dtype=dtype), **steps))


def fractional(draw):
    seeded = {"pooling_ratio": [1, 1.44, 2.3, 1], "deterministic": True, "seed": 3, "seed2": -8}
    for name in ("FractionalMaxPool", "FractionalAvgPool"):
        yield op(name, value=draw(2, 13, 11, 2), **seeded)
        yield op(
            name, value=draw(1, 9, 12, 1, dtype=np.int32), **seeded, overlapping=True, pseudo_random=True
        )
        yield refused(op(name, value=draw(1, 9, 2, 1), **seeded))
        yield refused(op(name, value=draw(1, 9, 9, 2), **seeded | {"pooling_ratio": [1, 2, 2, 2]}))


def cases(draw):
    for group in (convolutions, transposed, poolings, patches, fractional):
        yield from group(draw)
    yield graph("banded_filter_gradient", banded_filter_gradient, draw(16))
