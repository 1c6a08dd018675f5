"""Random ops, and ops that check values."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings

FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
SEEDS = {"seed": 87654321, "seed2": -7}
SEED = {"seed": i32([3, -4])}
KEY = {"key": np.array([5], np.uint64), "counter": np.array([2**64 - 2, 9], np.uint64), "alg": i32(3)}
SHAPE = i32([3, 7])


def plain(draw):
    for seeded, stateless in [
        ("RandomUniform", "StatelessRandomUniform"),
        ("RandomStandardNormal", "StatelessRandomNormal"),
        ("TruncatedNormal", "StatelessTruncatedNormal"),
    ]:
        for dtype in FLOATS:
            yield op(seeded, shape=SHAPE, dtype=dtype, **SEEDS)
        yield op(stateless, shape=i64([5]), **SEED)
        yield op(stateless + "V2", shape=SHAPE, **KEY)
        yield refused(op(seeded, shape=i32([-1]), dtype=tf.float32))
        yield refused(op(stateless, shape=SHAPE, seed=i32([1])))
    yield refused(op("RandomUniform", shape=i32([[1]]), dtype=tf.float32))
    for wrong in ({"alg": i32(2)}, {"alg": i32([1])}, {"key": KEY["counter"]}):
        yield refused(op("StatelessRandomUniformV2", shape=SHAPE, **KEY | wrong))
    for kind in (i32, i64):
        bounds = {"minval": kind(-(2**31)), "maxval": kind(2**30)}
        yield op("RandomUniformInt", shape=SHAPE, **bounds, **SEEDS)
        yield op("StatelessRandomUniformInt", shape=SHAPE, **bounds, **SEED)
        yield op("StatelessRandomUniformIntV2", shape=SHAPE, **bounds, **KEY)
    yield op("RandomUniformInt", shape=i32([0]), minval=i64(1), maxval=i64(1))
    yield refused(op("RandomUniformInt", shape=SHAPE, minval=i32(1), maxval=i32(1)))
    yield refused(op("RandomUniformInt", shape=SHAPE, minval=i32([1]), maxval=i32(2)))
    for dtype in (tf.int32, tf.uint32, tf.int64, tf.uint64):
        yield op("StatelessRandomUniformFullIntV2", shape=SHAPE, dtype=dtype, **KEY)
    yield op("StatelessRandomUniformFullInt", shape=SHAPE, **SEED)
    yield op("StatelessRandomGetKeyCounterAlg", seed=i64([2**40, -1]))
    # Enough to be split over threads.
    for name in ("RandomUniform", "TruncatedNormal"):
        make = getattr(tf.raw_ops, name)
        yield graph(
            "many", lambda n, make=make: make(shape=n, dtype=tf.float32, **SEEDS)[::997], i32([99999])
        )


def parameterized(draw):
    alphas, rates = f32([[0.3, 1], [2.5, 40]]), f32([0, 0.5, 9.9, 10, 300])
    yield op("RandomGamma", shape=i32([6]), alpha=alphas, **SEEDS)
    yield op("StatelessRandomGammaV2", shape=i32([6, 2, 2]), alpha=alphas, **SEED)
    yield op("StatelessRandomGammaV3", shape=i32([6, 2, 2]), alpha=alphas.astype(np.float64), **KEY)
    yield refused(op("StatelessRandomGammaV2", shape=SHAPE, alpha=alphas, **SEED))
    yield op("RandomPoissonV2", shape=i32([20]), rate=rates, **SEEDS)
    yield op("StatelessRandomPoisson", shape=i32([20, 5]), lam=rates, dtype=tf.float32, **SEED)
    yield refused(op("StatelessRandomPoisson", shape=SHAPE, lam=rates, dtype=tf.int32, **SEED))
    trials = {"counts": f32([[0], [8], [25], [900]]), "probs": f32([0, 0.1, 0.5, 0.8, 1])}
    yield op("StatelessRandomBinomial", shape=i32([9, 4, 5]), **trials, **SEED)
    yield refused(op("StatelessRandomBinomial", shape=SHAPE, **trials, **SEED))
    logits = draw(3, 6)
    logits[1, 2] = -np.inf
    yield op("Multinomial", logits=logits, num_samples=i32(5), **SEEDS)
    yield op("StatelessMultinomial", logits=logits, num_samples=i32(7), output_dtype=tf.int32, **SEED)
    for wrong, count in [(draw(3), 1), (draw(2, 0), 1), (logits, -1), (logits, [1])]:
        yield refused(op("Multinomial", logits=wrong, num_samples=i32(count)))
    for value in (draw(9), draw(6, 2, dtype=object), draw(), draw(0, 2)):
        yield op("RandomShuffle", value=value, **SEEDS)
        yield op("StatelessShuffle", value=value, **KEY)


def sequences(draw):
    """A seeded op goes on where it stopped."""

    def repeated(sample):
        return lambda x: tf.while_loop(
            lambda i, _: i < 3,
            lambda i, total: (i + 1, 2 * total + sample(x)),
            [0, tf.zeros_like(x)],
            parallel_iterations=1,
        )[1]

    raw = tf.raw_ops
    for sample in [
        lambda x: raw.RandomStandardNormal(shape=[5, 3], dtype=tf.float32, **SEEDS),
        lambda x: raw.RandomShuffle(value=x, **SEEDS),
        lambda x: tf.cast(raw.Multinomial(logits=x, num_samples=3, **SEEDS), tf.float32),
        lambda x: raw.RandomGamma(shape=[5], alpha=tf.abs(x[0]), **SEEDS),
    ]:
        yield graph("sequence", repeated(sample), draw(5, 3))

    def differ(shape):
        first, second = (raw.RandomUniform(shape=shape, dtype=tf.float64) for _ in range(2))
        return tf.reduce_any(tf.not_equal(first, second))

    yield graph("unseeded", differ, SHAPE)


def generators(_):
    def twice(name, **arguments):
        def build(state):
            resource = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[3], shared_name="state")
            steps = [tf.raw_ops.AssignVariableOp(resource=resource, value=-state)]
            for _ in range(2):
                with tf.control_dependencies(steps[-1:]):
                    steps.append(getattr(tf.raw_ops, name)(resource=resource, **arguments))
            with tf.control_dependencies(steps[-1:]):
                after = tf.raw_ops.ReadVariableOp(resource=resource, dtype=tf.int64)
            return [*filter(tf.is_tensor, steps), after]

        return graph(name, build, i64([300, 2**62, 5]))

    yield twice("RngReadAndSkip", alg=1, delta=7)
    yield twice("RngSkip", algorithm=3, delta=7)
    for name in ("Uniform", "StandardNormalV2", "TruncatedNormal", "UniformFullInt"):
        yield twice("Stateful" + name, algorithm=1, shape=[5])
    yield twice("StatefulUniformInt", algorithm=1, shape=[5], minval=i64(-3), maxval=i64(90))
    yield twice("StatefulRandomBinomial", algorithm=1, shape=[5, 2], counts=[9.0, 99.0], probs=0.4)
    for algorithm in (2, 9):
        yield refused(twice("RngReadAndSkip", alg=algorithm, delta=1))


def checks(draw):
    def asserted(condition, x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=["x is", x])]):
            return tf.identity(x)

    yield graph("Assert", asserted, True, draw(5))
    yield graph("Assert", lambda x: asserted(True, x), draw(5))
    yield refused(graph("Assert", asserted, False, strings([b"a"])))
    yield refused(graph("Assert", asserted, [True], draw(5)))
    yield refused(graph("Assert", lambda x: asserted(False, x), draw(5)))
    for name in ("CheckNumerics", "CheckNumericsV2"):
        yield op(name, tensor=draw(4, dtype=np.float16), message="loss")
        yield refused(op(name, tensor=f32([1, np.nan]), message="loss"))
        yield refused(op(name, tensor=np.array(-np.inf), message="loss"))
    yield op("Print", input=draw(2), data=[draw(3)], first_n=0)
    for names in (["GPU", "CPU"], ["GPU", "TPU"]):
        yield op("DeviceIndex", device_names=names)


def bounded(draw):
    """Small, because TensorFlow's samples depend on how it splits larger ones over threads."""

    def arguments(spread, dtype=np.float32, **given):
        # Each is drawn in its own way: from normals, from uniforms, and from either tail's exponentials.
        values = {"means": 0.5, "minvals": [-3, 0.4, 3, -np.inf], "maxvals": [4, 1, np.inf, -2]} | given
        values[spread] = values.pop("deviations", [1.5])
        return {name: np.array(value, dtype) for name, value in values.items()}

    def seeded(shape, *dtype, **given):
        return op(
            "ParameterizedTruncatedNormal", shape=i32(shape), **arguments("stdevs", *dtype, **given), **SEEDS
        )

    def stateless(shape, *dtype, **given):
        parameters = arguments("stddevs", *dtype, **given)
        return op("StatelessParameterizedTruncatedNormal", shape=i64(shape), **parameters, **SEED)

    for dtype in (np.float16, np.float32, np.float64):
        yield seeded([4, 5], dtype)
        yield stateless([5, 4], dtype)
    yield seeded([7, 9], minvals=-1, maxvals=1)
    yield stateless([2, 2, 4], means=[[0], [1]])
    for make in (seeded, stateless):
        yield make([0, 1], minvals=-1, maxvals=1)
        yield refused(make([3]))
        for wrong in ({"deviations": 0}, {"minvals": 5}, {"minvals": -np.inf}, {"means": [1, 2]}):
            yield refused(make([4], **wrong))
    yield refused(seeded([], minvals=-1, maxvals=1))


def cases(draw):
    for family in (plain, parameterized, sequences, generators, checks, bounded):
        yield from family(draw)
