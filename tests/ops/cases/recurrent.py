"""Recurrent layers: Keras's own, cuDNN's against those, and TF1's fused cells."""

import itertools
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.tensorflow import rnn as keras_rnn
from kit import graph, i32, i64, op, refused

raw = tf.raw_ops
BATCH, TIMES, INPUTS, UNITS = 3, 4, 2, 5
LENGTHS = i32([4, 1, 3])
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def ordinary(mode, x, mask, backwards, states, kernel, recurrent, bias):
    """What Keras computes on a CPU: all outputs by example and time, and the last states."""
    cell = {
        "lstm": lambda: keras.layers.LSTMCell(UNITS),
        "gru": lambda: keras.layers.GRUCell(UNITS),
    }.get(mode, lambda: keras.layers.SimpleRNNCell(UNITS, mode.removeprefix("rnn_")))()
    cell.kernel, cell.recurrent_kernel, cell.bias = kernel, recurrent, bias
    return keras_rnn.rnn(cell.call, x, states, backwards, mask, zero_output_for_mask=True)[1:]


def keras_on_gpu(draw, mode, backwards, masked):
    """The graph that Keras 3 exports where it sees a GPU."""
    gates, count = GATES[mode] * UNITS, 2 if mode == "lstm" else 1
    weights = [draw(INPUTS, gates), draw(UNITS, gates), draw(gates) if mode == "lstm" else draw(2, gates)]

    def mask_of(lengths):
        return tf.sequence_mask(lengths, TIMES) if masked else None

    def exported(x, lengths, *rest):
        layer = keras_rnn._cudnn_lstm if mode == "lstm" else keras_rnn._cudnn_gru
        return layer(x, *rest, mask_of(lengths), False, backwards, True)[1:]

    def equivalent(x, lengths, *rest):
        return ordinary(mode, x, mask_of(lengths), backwards, list(rest[:count]), *rest[count:])

    states = [draw(BATCH, UNITS) for _ in range(count)]
    case = graph(f"keras_{mode}", exported, draw(BATCH, TIMES, INPUTS), LENGTHS, *states, *weights)
    return replace(case, equivalent=equivalent)


def stacked(draw, mode, layers, directions, version):
    """Several layers and directions, from canonical weights."""
    gates = GATES[mode]
    widths = [INPUTS] + [UNITS * directions] * (layers - 1)
    shapes = [
        width for layer in widths for _ in range(directions) for width in [layer] * gates + [UNITS] * gates
    ]
    weights, biases = [draw(UNITS, width) / 2 for width in shapes], [draw(UNITS) for _ in shapes]
    options = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][directions - 1]}
    sizes = {"num_layers": layers, "num_units": UNITS, "input_size": INPUTS}
    count = 2 if mode == "lstm" else 1

    def cudnn(x, h, c, lengths):
        params = raw.CudnnRNNCanonicalToParams(**sizes, weights=weights, biases=biases, **options)
        again = raw.CudnnRNNParamsToCanonical(**sizes, params=params, num_params=len(shapes), **options)
        size = raw.CudnnRNNParamsSize(**sizes, T=tf.float32, S=tf.int32, **options)
        more = {"sequence_lengths": lengths} if version == "V3" else {}
        results = getattr(raw, "CudnnRNN" + version)(
            input=x, input_h=h, input_c=c, params=params, **more, **options
        )
        return [*results[: 1 + count], again.weights[-1 - gates], again.biases[1], size]

    def in_keras_order(parts):
        order = [1, 0, 2] if mode == "gru" else range(gates)
        return tf.constant(np.concatenate([parts[gate] for gate in order]).T)

    def equivalent(x, h, c, lengths):
        x, mask, last = (
            tf.transpose(x, [1, 0, 2]),
            tf.sequence_mask(lengths, TIMES) if version == "V3" else None,
            [],
        )
        for layer in range(layers):
            outputs = []
            for backwards in range(directions):
                cell = layer * directions + backwards
                kernels = [in_keras_order(weights[(2 * cell + half) * gates :]) for half in (0, 1)]
                bias = tf.stack([in_keras_order(biases[(2 * cell + half) * gates :]) for half in (0, 1)])
                bias = bias if mode == "gru" else bias[0] + bias[1]
                output, states = ordinary(
                    mode, x, mask, bool(backwards), [h[cell], c[cell]][:count], *kernels, bias
                )
                outputs.append(output[:, ::-1] if backwards else output)
                last.append(states)
            x = tf.concat(outputs, 2)
        facts = [weights[-1 - gates], biases[1], [sum(part.size for part in weights + biases)]]
        return [tf.transpose(x, [1, 0, 2]), *map(tf.stack, zip(*last, strict=True)), *map(tf.constant, facts)]

    states = [draw(layers * directions, BATCH, UNITS) for _ in range(2)]
    return replace(
        graph("CudnnRNN", cudnn, draw(TIMES, BATCH, INPUTS), *states, LENGTHS), equivalent=equivalent
    )


def blocks(draw):
    cell = {name: draw(BATCH, UNITS) for name in ("cs_prev", "h_prev")}
    cell |= {name: draw(UNITS) for name in ("wci", "wcf", "wco")}
    cell |= {"w": draw(INPUTS + UNITS, 4 * UNITS), "b": draw(4 * UNITS)}
    x, sequence = draw(BATCH, INPUTS), draw(TIMES, BATCH, INPUTS)
    for options in ({}, {"use_peephole": True, "cell_clip": 0.5}):
        yield op("LSTMBlockCell", x=x, **cell, **options)
        for name in ("BlockLSTM", "BlockLSTMV2"):
            yield op(name, seq_len_max=i64(TIMES), x=sequence, **cell, **options)
    # Past its length, only the states are defined.
    yield graph("BlockLSTM", lambda n, x: raw.BlockLSTM(seq_len_max=n, x=x, **cell)[1::5], i64(2), sequence)
    for wrong in ({"cs_prev": draw(1, UNITS)}, {"w": draw(INPUTS, 4 * UNITS)}, {"b": draw(1)}):
        yield refused(op("BlockLSTM", seq_len_max=i64(TIMES), x=sequence, **cell | wrong))
    yield refused(op("BlockLSTM", seq_len_max=i64([TIMES]), x=sequence, **cell))
    yield refused(op("LSTMBlockCell", x=draw(1, INPUTS), **cell))
    gru = {"x": x, "h_prev": cell["h_prev"], "w_ru": draw(INPUTS + UNITS, 2 * UNITS), "b_ru": draw(2 * UNITS)}
    yield op("GRUBlockCell", **gru, w_c=draw(INPUTS + UNITS, UNITS), b_c=draw(UNITS))
    yield refused(op("GRUBlockCell", **gru, w_c=draw(INPUTS + UNITS, 1), b_c=draw(1)))


def implementations(draw):
    def implementation(device, function):
        attributes = {"api_implements": "step", "api_preferred_device": device}
        traced = tf.function(function, autograph=False, experimental_attributes=attributes)
        return traced.get_concrete_function(tf.TensorSpec(None))

    def calls_gpu(x):
        implementation("CPU", tf.square).add_to_graph()
        return implementation("GPU", tf.negative)(x)

    yield replace(graph("api_implements", calls_gpu, draw(3)), equivalent=tf.square)

    def by_device(x):
        branches = {"GPU": lambda: tf.negative(x), "CPU": lambda: tf.square(x)}
        return tf.__internal__.execute_fn_for_device(branches, lambda: x + 1)

    yield graph("by_device", by_device, draw(3))

    def batched(x, scale):
        function = tf.function(lambda x: [x * scale], autograph=False).get_concrete_function(
            tf.TensorSpec(None)
        )
        return raw.BatchFunction(
            in_tensors=[x],
            captured_tensors=function.captured_inputs,
            f=function,
            num_batch_threads=1,
            max_batch_size=8,
            batch_timeout_micros=10,
            allowed_batch_sizes=[4, 8],
            Tout=[tf.float32],
        )

    yield graph("BatchFunction", batched, draw(3, 2), draw(2))


def cases(draw):
    for mode, backwards, masked in itertools.product(["lstm", "gru"], [False, True], [False, True]):
        yield keras_on_gpu(draw, mode, backwards, masked)
    yield stacked(draw, "lstm", 2, 2, "V3")
    yield stacked(draw, "gru", 3, 1, "V2")
    yield stacked(draw, "rnn_tanh", 3, 2, "")
    yield stacked(draw, "rnn_relu", 1, 1, "V3")
    yield from blocks(draw)
    yield from implementations(draw)
