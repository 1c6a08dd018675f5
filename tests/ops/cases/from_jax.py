"""Functions that JAX has exported as an `XlaCallModule`, answered by JAX itself."""

from functools import partial

import jax
import numpy as np
import tensorflow as tf
from jax import lax
from jax import numpy as jnp
from jax.experimental import jax2tf
from kit import Case, graph, refused

# Locations would hold this machine's paths.
jax.config.update("jax_traceback_in_locations_limit", 0)


def exported(name, function, *inputs, shapes=None, platforms=("cpu",)):
    options = {"polymorphic_shapes": shapes, "native_serialization_platforms": platforms}
    answer = lambda *_: tf.nest.map_structure(tf.constant, jax.device_get(jax.jit(function)(*inputs)))
    converted = jax2tf.convert(function, with_gradient=False, **options)
    return Case(name, converted, [np.asarray(x) for x in inputs], equivalent=answer)


def attention(x, w):
    q, k, v = jnp.einsum("btd,pdhe->pbthe", x, w)
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def recurrence(x, w):
    return lax.scan(
        lambda state, row: (jnp.tanh(state @ w + row),) * 2, jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1)
    )


def past_the_end(x, w):
    """Its products are made ahead, and the last step is read three times."""
    step = lambda i, state: jnp.tanh(
        state + lax.dynamic_index_in_dim(x, i, 1, False, allow_negative_indices=False) @ w
    )
    return lax.fori_loop(0, 5, step, x[:, 0])


def collatz(n):
    step = lambda pair: (
        lax.cond(pair[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, pair[0]),
        pair[1] + 1,
    )
    return lax.while_loop(lambda pair: pair[0] > 1, step, (n, 0))[1]


def pool(x, init, combine, padding="SAME"):
    return lax.reduce_window(x, init, combine, (1, 3, 2, 1), (1, 2, 1, 1), padding)


def cases(draw):
    image, matrix, ids = draw(2, 7, 6, 4), draw(5, 6), draw.integers(-2, 8, 3, 2)
    layouts = ("NHWC", "HWIO", "NHWC")
    convolve = partial(lax.conv_general_dilated, dimension_numbers=layouts)
    for batch in (None, "b, ..."):

        def case(name, function, *inputs, batch=batch):
            return exported(name, function, *inputs, shapes=[batch] + [None] * (len(inputs) - 1))

        yield case(
            "dense", lambda x, w, b: jax.nn.softmax(jax.nn.relu(x @ w + b)), matrix, draw(6, 3), draw(3)
        )
        yield case("gelu", lambda x: [jax.nn.gelu(x, form) for form in (False, True)], 3 * matrix)
        yield case("standardize", jax.nn.standardize, image)
        yield case("attention", attention, draw(2, 5, 6), draw(3, 6, 2, 4))
        yield case("recurrence", recurrence, draw(2, 4, 3), draw(3, 3))
        yield case("convolution", lambda x, w: convolve(x, w, (2, 1), "SAME"), image, draw(3, 2, 4, 5))
        yield case(
            "grouped",
            lambda x, w: convolve(x, w, (1, 1), "VALID", feature_group_count=2),
            image,
            draw(2, 2, 2, 6),
        )
        yield case(
            "transposed", lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"), image, draw(3, 3, 4, 2)
        )
        yield case(
            "pools",
            lambda x: [pool(x, -np.inf, lax.max), pool(x, 0.0, lax.add), pool(x, 1.0, lax.mul)],
            image,
        )
        yield case("pool_gradient", jax.grad(lambda x: (pool(x, -np.inf, lax.max) ** 2).sum()), image)
        yield case(
            "take", lambda x, i: [jnp.take(x, i, 1, mode=mode) for mode in ("fill", "clip")], image, ids
        )
        yield case("embed", lambda i, table: table[i], ids, matrix)
        yield case("scatter", lambda x, i: [x.at[:, i].add(1.0), x.at[:, i[0]].max(0.5)], matrix, ids)
        yield case("order", lambda x: [x.argmax(1), x.argsort(1), lax.top_k(x, 2), x.cumsum(1)], matrix)
        yield case(
            "rearrange", lambda x: jnp.pad(jnp.concatenate([x, x])[:, ::-2], 1).reshape(-1, 5).T, matrix
        )
        yield case("mean_of_batch", lambda x: x.mean(0) + jnp.arange(x.shape[0])[:, None], matrix)
        yield case("resize", lambda x: jax.image.resize(x, (x.shape[0], 9, 4, 4), "linear"), image)
        yield case("fourier", lambda x: jnp.fft.irfft(jnp.fft.rfft(x) ** 2), matrix)
        squares = draw(2, 4, 4)
        yield case(
            "solve", lambda a: [jnp.linalg.inv(a), jnp.linalg.slogdet(a)[1], lax.linalg.lu(a[:, :3])], squares
        )
        yield case("cholesky", lambda a: jnp.linalg.cholesky(a @ a.mT + jnp.eye(4)), squares)
        yield case("split", lambda x: jnp.split(x, 3, 1)[::-1], matrix)
        yield case("past_the_end", past_the_end, draw(2, 3, 64), draw(64, 64) / 8)
    yield exported("approximate_top_k", lambda x: lax.approx_max_k(x, 2), matrix)
    yield exported("collatz", collatz, np.int32(27))
    yield exported("switch", lambda i, x: lax.switch(i, [jnp.sin, jnp.cos, jnp.abs], x), np.int32(1), matrix)
    noise = lambda seed: jax.random.normal(jax.random.key(seed), (3, 4))
    yield exported("noise", noise, np.int32(7))
    yield exported("noise_on_two_platforms", noise, np.int32(7), platforms=("cuda", "cpu"))
    yield exported(
        "dynamic_slice",
        lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, i, (2, 2)), i[::-1]),
        matrix,
        ids[0],
    )
    add = exported("add", jnp.add, shapes=["b, 6", "b, 6"]).function
    unequal = lambda *pair: add(*(tf.ensure_shape(x, [None, 6]) for x in pair))
    yield refused(graph("unequal_sizes", unequal, matrix, matrix[:3]))
