"""Branches and loops, as TF1 writes them."""

import itertools

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, refused
from tensorflow.python.ops import control_flow_util

v1, raw = tf.compat.v1, tf.raw_ops


def old(name, function, *inputs):
    def build(*placeholders):
        before, control_flow_util.ENABLE_CONTROL_FLOW_V2 = control_flow_util.ENABLE_CONTROL_FLOW_V2, False
        try:
            return function(*placeholders)
        finally:
            control_flow_util.ENABLE_CONTROL_FLOW_V2 = before

    return graph(name, build, *inputs)


def switch(x, predicate):
    return raw.Switch(data=x, pred=predicate)


def nested(p, q, x):
    def inner():
        return v1.cond(q, lambda: tf.exp(x), lambda: v1.cond(p, lambda: x[:1], lambda: -x))

    first, second = v1.cond(p, lambda: (inner(), tf.constant(1.0)), lambda: (x * 2, x[0]))
    return v1.cond(p, lambda: first + second, lambda: first - second)


def crossed(p, q, x):
    """Two predicates whose branches overlap without nesting."""
    by_p, by_q = switch(x, p), switch(-2 * x, q)
    return raw.Merge(inputs=[by_q[1] + by_p[1], by_p[1] * by_q[0], by_p[0]])


def triggered(p, x):
    with tf.control_dependencies([tf.exp(switch(x, p)[1])]):
        trigger, merged = raw.ControlTrigger(), raw.Merge(inputs=[x])[0]
    with tf.control_dependencies([trigger]):
        return merged + 1


def branches(draw):
    x = draw(3)
    for p, q in itertools.product([False, True], repeat=2):
        yield old("nested", nested, p, q, x)
        yield old("crossed", crossed, p, q, x)
    for p in (False, True):
        yield old("triggered", triggered, p, x)
    for index in (0, 1, 7, -1):
        yield old(
            "cases", lambda i, x: tf.switch_case(i, [lambda: x + 1, lambda: x[1:], lambda: -x]), i32(index), x
        )
    yield old("alive", lambda p, x: switch(x, p)[1] + 1, True, x)
    yield old(
        "untaken", lambda p, x: v1.cond(p, lambda: tf.gather(x, tf.size(x) + 5), lambda: x[0]), False, x
    )
    yield refused(old("dead", lambda p, x: switch(x, p)[1] + 1, False, x))
    yield refused(old("dead", lambda p, x: tf.add(*switch(x, p)), False, x))
    yield refused(
        old("dead", lambda p, q, x: raw.Merge(inputs=[switch(x, p)[1], switch(x, q)[1]]), False, False, x)
    )
    yield refused(old("predicate", lambda p, x: raw.Merge(inputs=list(switch(x, p))), [True], x))


def recurrent(x, kernel):
    return tf.scan(lambda state, row: tf.tanh(state @ kernel + row), x, tf.zeros_like(x[0]))


def loop_in_branch(p, n, x):
    def triangle(i, total):
        inner = v1.while_loop(lambda j, _: j < i, lambda j, sum: (j + 1, sum + x), [0, total])[1]
        return i + 1, v1.cond(i % 2 > 0, lambda: inner, lambda: -inner)

    return v1.cond(p, lambda: v1.while_loop(lambda i, _: i < n, triangle, [0, x])[1], lambda: x)


def branch_in_test(n, x):
    return v1.while_loop(
        lambda i, _: v1.cond(i < 2, lambda: True, lambda: i < n), lambda i, y: (i + 1, y * x), [0, x]
    )


def by_hand(n, x):
    """A loop whose body and results use what its test computes, and whose Merge tells the trip."""
    first, bound = (
        raw.Enter(data=x, frame_name="loop"),
        raw.Enter(data=n, frame_name="loop", is_constant=True),
    )
    value, index = raw.Merge(inputs=[first, first])
    square = value * value
    again = raw.LoopCond(input=square < bound)
    value.op._update_input(1, raw.NextIteration(data=switch(value, again)[1] + square))
    return [raw.Exit(data=-switch(square, again)[0]), raw.Exit(data=switch(index, again)[0])]


def first_trip(p, x, next_side):
    """A loop whose predicate exists on the first trip alone."""
    first = raw.Enter(data=x, frame_name="loop")
    value = raw.Merge(inputs=[first, first])[0]
    sides = switch(value, raw.Enter(data=p, frame_name="loop"))
    value.op._update_input(1, raw.NextIteration(data=sides[next_side]))
    return raw.Exit(data=sides[0])


def once(x):
    return raw.Exit(data=raw.Enter(data=x, frame_name="once") * raw.Enter(data=-x, frame_name="once"))


def gradient(n, x):
    return tf.gradients(v1.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.sin(y) * x), [0, x])[1], x)


def counted(n):
    counter = raw.VariableV2(shape=[], dtype=tf.int32)
    start = raw.Assign(ref=counter, value=n * 0)

    def body(i, reference):
        return i + 1, raw.AssignAdd(ref=reference, value=i)

    return tf.identity(v1.while_loop(lambda i, _: i < n, body, [0, start], parallel_iterations=1)[1]) + 0


def loops(draw):
    x = draw(3)
    yield old("recurrent", recurrent, draw(4, 2, 8), draw(8, 8))
    yield old("map", lambda x: tf.map_fn(tf.strings.as_string, x, fn_output_signature=tf.string), i32([3, 1]))
    for p, n in [(True, 4), (True, 0), (False, 4)]:
        yield old("loop_in_branch", loop_in_branch, p, i32(n), x)
    for n in (0, 4):
        yield old("branch_in_test", branch_in_test, i32(n), x)
        yield old("by_hand", by_hand, f32(n * 10), f32(0.5))
        yield old("counted", counted, i32(n))
    for side in (0, 1):
        yield old("first_trip", lambda p, x, side=side: first_trip(p, x, side), False, x)
    yield old("once", once, x)
    yield old("gradient", gradient, i32(3), x)
    yield refused(old("failing", lambda x: tf.map_fn(lambda i: tf.gather(x, i), x), i32([0, 5])))


def web(seed, p, q, r, x):
    """Nodes that take their inputs at random. Each Merge has at most one live input."""
    rng, values, predicates = np.random.default_rng(seed), [x], [p, q, r]

    def pick():
        return values[rng.integers(max(0, len(values) - 6), len(values))]

    def merged():
        predicate = predicates[rng.integers(3)]
        return raw.Merge(inputs=[switch(pick(), predicate)[0], tf.sin(switch(pick(), predicate)[1])])[0]

    def controlled():
        with tf.control_dependencies([pick()]):
            return tf.cos(x)

    makers = [lambda: switch(pick(), predicates[rng.integers(3)])[rng.integers(2)], lambda: pick() - pick()]
    for _ in range(12):
        values.append(rng.choice([*makers, merged, merged, controlled])())
    # The fallback waits for the value, so it is taken only if that is dead.
    results = []
    for value in values[1::2]:
        with tf.control_dependencies([value]):
            trigger = raw.ControlTrigger()
        with tf.control_dependencies([trigger]):
            results.append(raw.Merge(inputs=[value, tf.exp(x)])[0])
    return results


def cases(draw):
    yield from branches(draw)
    yield from loops(draw)
    for seed in range(24):
        yield old("web", lambda *inputs, seed=seed: web(seed, *inputs), *draw(3, dtype=bool), draw(2))
