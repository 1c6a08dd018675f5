"""The `Xla*` ops of older jax2tf exports, answered by TensorFlow's XLA."""

import numpy as np
import tensorflow as tf
from kit import Case, i32
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as raw
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as numbers


def compiled(name, function, *inputs):
    """These ops need ranks, which a model's signature tells."""
    ranked = lambda *xs: function(*(tf.ensure_shape(x, [None] * x.shape.rank) for x in xs))
    return Case(
        name, ranked, list(inputs), equivalent=tf.function(function, jit_compile=True, autograph=False)
    )


def of_scalars(function, *dtypes):
    specs = [tf.TensorSpec([], dtype) for dtype in dtypes or [tf.float32] * 2]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def larger(value, index, other, other_index):
    keeps = (value > other) | (tf.equal(value, other) & (index < other_index))
    return tf.where(keeps, value, other), tf.where(keeps, index, other_index)


def count_down(x):
    types = [tf.TensorSpec([], tf.int32), tf.TensorSpec(None)]
    test, step = (
        tf.function(f).get_concrete_function(*types)
        for f in (lambda n, _: n > 0, lambda n, y: (n - 1, y * 2))
    )
    return xla.while_loop([tf.constant(3), x], test, step)


def cases(draw):
    x, image, index = draw(4, 5), draw(2, 3, 6, 5), draw.integers(0, 20, 4, 5)
    dot = numbers.DotDimensionNumbers(
        lhs_contracting_dimensions=[3],
        rhs_contracting_dimensions=[1],
        lhs_batch_dimensions=[1],
        rhs_batch_dimensions=[0],
    )
    convolution = numbers.ConvolutionDimensionNumbers(
        input_feature_dimension=1,
        input_spatial_dimensions=[2, 3],
        kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=[2, 3],
        output_feature_dimension=3,
        output_spatial_dimensions=[1, 2],
    )
    gather = numbers.GatherDimensionNumbers(
        offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0, 1], index_vector_dim=1
    )
    scatter = numbers.ScatterDimensionNumbers(
        update_window_dims=[1], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0], index_vector_dim=1
    )
    pair, margins = (tf.float32, tf.int32), [(0, 0), (1, 1)]
    for v2 in (False, True):
        yield compiled("dot", lambda a, b, v2=v2: xla.dot_general(a, b, dot, use_v2=v2), image, draw(3, 5, 2))
        yield compiled(
            "conv",
            lambda a, b, v2=v2: xla.conv(
                a, b, [2, 1], [(1, 0), (2, 1)], [1, 2], [1, 1], convolution, use_v2=v2
            ),
            image,
            draw(4, 3, 2, 3),
        )
    yield compiled("einsum", lambda a, b: xla.einsum(a, b, "ab,cb->ac"), x, draw(3, 5))
    yield compiled("broadcast_helper", lambda a, b: raw.xla_broadcast_helper(a, b, [0]), x, draw(4))
    yield compiled("dynamic_slice", lambda a, at: xla.dynamic_slice(a, at, [2, 3]), x, i32([3, 1]))
    yield compiled("dynamic_update_slice", xla.dynamic_update_slice, x, draw(2, 2), i32([1, 9]))
    yield compiled(
        "gather", lambda a, at: xla.gather(a, at, gather, [1, 3]), x, i32([[0, 1], [3, 4], [-1, 0]])
    )
    yield compiled(
        "scatter",
        lambda a, at, b: xla.scatter(a, at, b, of_scalars(lambda p, q: p * 2 + q), scatter),
        *(x, i32([[2], [7], [0]]), draw(3, 5)),
    )
    yield compiled("pad", lambda a: xla.pad(a, 1.5, [1, -1], [0, 2], [1, 0]), x)
    yield compiled("reduce", lambda a: xla.reduce(a, 0.0, [0, 2], of_scalars(tf.add)), image)
    yield compiled(
        "variadic_reduce",
        lambda a, i: xla.variadic_reduce([a, i], [-np.inf, 0], [1], of_scalars(larger, *pair * 2)),
        x,
        index,
    )
    yield compiled(
        "variadic_reduce",
        lambda a, b: raw.xla_variadic_reduce(
            [a, b], [0.0, 1.0], [0], of_scalars(lambda p, q, r, s: (p + r, q * s), *[tf.float32] * 4)
        ),
        *(x, draw(4, 5)),
    )
    yield compiled(
        "reduce_window",
        lambda a: xla.reduce_window(a, -np.inf, of_scalars(tf.maximum), [2, 3], [2, 1], padding=margins),
        x,
    )
    yield compiled(
        "select_and_scatter",
        lambda a, b: xla.select_and_scatter(
            a, [2, 3], [2, 1], margins, b, 0.0, of_scalars(tf.greater_equal), of_scalars(tf.add)
        ),
        *(x, draw(2, 5)),
    )
    yield compiled("reduce_precision", lambda a: xla.reduce_precision(a, 5, 3), x)
    yield compiled("sort", xla.sort, x)
    yield compiled("key_value_sort", xla.key_value_sort, x, index)
    yield compiled(
        "variadic_sort",
        lambda a, i: xla.variadic_sort(
            [a, i], 0, of_scalars(lambda p, q, *_: p > q, *np.repeat(pair, 2)), True
        ),
        *(x, index),
    )
    yield compiled("hints", lambda a: raw.xla_sharding(xla.optimization_barrier(a)[0]), x)
    yield compiled("while", count_down, x)
    # XLA compiles only the XlaIf that it has made itself.
    branches = [tf.function(f).get_concrete_function(tf.TensorSpec(None)) for f in (tf.sin, tf.cos)]
    choose = lambda a: raw.xla_if(a[0, 0] > 0, [a], *branches, [tf.float32])
    yield Case("if", choose, [x], equivalent=lambda a: tf.where(a[0, 0] > 0, tf.sin(a), tf.cos(a)))
