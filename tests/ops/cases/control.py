"""Branches and loops, as TF2 writes them."""

import tensorflow as tf
from kit import f32, graph, i32, refused, strings


def branch(flag, x, y):
    return tf.cond(flag, lambda: (x + y, x), lambda: (tf.concat([x, y], 0), x))


def raw_if(condition, x):
    def of(function):
        return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(None))

    then, otherwise = of(tf.negative), of(tf.square)
    return tf.raw_ops.If(
        cond=condition, input=[x], Tout=[tf.float32], then_branch=then, else_branch=otherwise
    )


def switch(index, x):
    return tf.switch_case(index, [lambda: x + 1, lambda: x[:1], lambda: tf.exp(x)])


def recurrence(x, kernel, bias, trips):
    def step(trip, state, unused):
        return trip + 1, tf.tanh(state @ kernel + bias) + x, unused * 2

    return tf.while_loop(lambda trip, *_: trip < trips, step, [0, x, bias])[1]


def swapping(a, b, trips):
    return tf.while_loop(lambda trip, *_: trip < trips, lambda trip, a, b: (trip + 1, b, a), [0, a, b])


def growing(x, limit):
    shapes = [tf.TensorShape([None, None])]
    grow = lambda rows: [tf.concat([rows, 2 * rows[-1:]], 0)]
    (rows,) = tf.while_loop(lambda rows: tf.shape(rows)[0] < limit, grow, [x], shapes)
    return rows, tf.shape(rows)


def nested(x, trips):
    def inner(i, j, total):
        return i, j + 1, tf.cond(j % 2 > 0, lambda: total + x, lambda: total * 0.5)

    def outer(i, total):
        return i + 1, tf.while_loop(lambda i, j, _: j <= i, inner, [i, 0, total])[2]

    return tf.while_loop(lambda i, _: i < trips, outer, [0, x])


def guarded(x, index):
    return tf.cond(index < tf.size(x), lambda: tf.gather(x, index), lambda: -1.0)


def overrun(x):
    return tf.while_loop(
        lambda i, _: i < 9,
        lambda i, total: (i + 1, total + tf.gather(x, i)),
        [0, 0.0],
        [tf.TensorShape([]), tf.TensorShape(None)],
    )


def lookups(table, indices):
    """Each trip has enough work to be given to a thread."""

    def look_up(index):
        return tf.reduce_mean(tf.sin(tf.gather(table, index) * tf.range(4000.0) / 4000))

    return tf.map_fn(look_up, indices, fn_output_signature=tf.float32)


def cases(draw):
    for flag in (True, False):
        yield graph("branch", branch, flag, draw(2, 3), draw(2, 3))
    for condition in (f32(0), f32(-2), i32([0]), i32([]), strings(b""), strings(b"a")):
        yield graph("truth", raw_if, condition, draw(3))
    for index in (0, 1, 7, -1):
        yield graph("switch", switch, i32(index), draw(3))
    for trips in (0, 3):
        yield graph("recurrence", recurrence, draw(2, 5), draw(5, 5), draw(5), i32(trips))
        yield graph("swapping", swapping, draw(20), draw(20), i32(trips))
        yield graph("nested", nested, draw(20), i32(trips))
        yield graph("growing", growing, draw(1, 9), i32(trips))
        yield graph("guarded", guarded, draw(2), i32(trips))
    yield refused(graph("overrun", overrun, draw(4)))
    for count in (0, 1, 2, 33, 70):
        yield graph("map", lookups, draw(5), draw.integers(0, 5, count))
    yield refused(graph("map", lookups, draw(5), i32([0, 1, 2, 9, 3])))
