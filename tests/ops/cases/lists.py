"""Lists, optionals, maps, composites, and TF1's arrays and stacks."""

import numpy as np
import tensorflow as tf
from kit import graph, i32, i64, refused, strings
from tensorflow.core.framework import tensor_pb2

raw = tf.raw_ops
F = tf.float32


def from_tensor(x, shape=-1):
    return raw.TensorListFromTensor(tensor=x, element_shape=shape)


def reserve(count, shape=-1, dtype=F):
    return raw.TensorListReserve(element_shape=shape, num_elements=count, element_dtype=dtype)


def empty(shape=-1, capacity=-1, dtype=F):
    return raw.EmptyTensorList(element_shape=shape, max_num_elements=capacity, element_dtype=dtype)


def stack(items, shape=-1, dtype=F, **more):
    return raw.TensorListStack(input_handle=items, element_shape=shape, element_dtype=dtype, **more)


def get(items, index, shape=-1, dtype=F):
    return raw.TensorListGetItem(input_handle=items, index=index, element_shape=shape, element_dtype=dtype)


def put(items, index, item, **more):
    return raw.TensorListSetItem(input_handle=items, index=index, item=item, **more)


def push(items, item):
    return raw.TensorListPushBack(input_handle=items, tensor=item)


def pop(items, shape=-1):
    return raw.TensorListPopBack(input_handle=items, element_shape=shape, element_dtype=F)


def gather(items, indices, shape=-1):
    return raw.TensorListGather(input_handle=items, indices=indices, element_shape=shape, element_dtype=F)


def scatter(x, indices, count):
    return raw.TensorListScatterV2(tensor=x, indices=indices, element_shape=-1, num_elements=count)


def split(x, lengths, shape=-1):
    return raw.TensorListSplit(tensor=x, element_shape=shape, lengths=lengths)


def concat(items, shape=-1, lengths=()):
    return raw.TensorListConcatV2(
        input_handle=items, element_shape=shape, leading_dims=i64(lengths), element_dtype=F
    )


def resize(items, size):
    return raw.TensorListResize(input_handle=items, size=size)


def lists(draw):
    x, row = draw(3, 2, 5), draw(2, 5)
    for dtype in (np.int8, np.complex128, object):
        rows = draw(3, 4, dtype=dtype)
        yield graph("push", lambda x: stack(push(from_tensor(x), x[0]), dtype=x.dtype), rows)
        yield graph("unset", lambda x: stack(resize(from_tensor(x), 5), dtype=x.dtype), rows)
    yield graph("rows", lambda x: stack(from_tensor(x, [-1, 5]), num_elements=3), x)
    yield graph("rows", lambda x: stack(resize(resize(from_tensor(x), 1), 3)), x)
    yield graph("rows", lambda x: stack(from_tensor(x, [2, 5])), draw(0, 2, 5))
    yield graph("get", lambda x, i: get(from_tensor(x), i, [7]), x, i32(2))
    yield graph("get", lambda x: get(put(reserve(3), 1, x), 0), row)
    yield graph("get", lambda x: get(put(reserve(3), 1, x), 0, [4]), row)
    yield graph("set", lambda x: stack(put(reserve(3, [-1, 5]), 1, x)), row)
    yield graph("set", lambda x: stack(put(empty(), 2, x, resize_if_index_out_of_bounds=True)), row)
    yield graph("pop", lambda x: [stack(pop(from_tensor(x))[0]), pop(from_tensor(x))[1]], x)
    yield graph("pop", lambda n: pop(reserve(n, [2, -1]), [-1, 3])[1], i32(2))
    yield graph("gather", lambda x, i: gather(from_tensor(x), i), x, i32([2, 0, 2]))
    yield graph("gather", lambda x, i: gather(from_tensor(x), i, [2, 5]), x, i32([]))
    yield graph("scatter", lambda x, i: stack(scatter(x, i, 6)), x, i32([4, 0, 2]))
    yield graph("concat", lambda x, n: concat(split(x, n)), x, i64([2, 0, 1]))
    yield graph("concat", lambda x: concat(put(reserve(3), 1, x), [-1, 5]), row)
    yield graph("concat", lambda x: concat(put(reserve(3), 1, x), [-1, 5], [1, 9, 3]), row)
    yield graph("concat", lambda x: raw.TensorListConcat(input_handle=from_tensor(x), element_dtype=F), x)
    yield graph("length", lambda x: raw.TensorListLength(input_handle=push(from_tensor(x), x)), x)
    yield graph("sum", lambda x: stack(tf.add_n([from_tensor(x), put(reserve(3), 1, x[0])])), x)
    yield graph("zeros", lambda x: stack(raw.ZerosLike(x=from_tensor(x))), x)
    for shape in (-1, [-1, 5]):
        yield graph(
            "shape",
            lambda n, s=shape: raw.TensorListElementShape(input_handle=reserve(n, s), shape_type=tf.int64),
            i32(1),
        )

    def scatter_twice(x, indices):
        first = raw.TensorListScatter(tensor=x, indices=indices, element_shape=[2, 5])
        return stack(raw.TensorListScatterIntoExistingList(input_handle=first, tensor=-x, indices=[0, 4, 5]))

    def shared(x):
        before = from_tensor(x)
        return [stack(put(before, 0, -x[1])), stack(before)]

    def batch(x):
        both = tf.stack([from_tensor(x), empty()])
        both = raw.TensorListPushBackBatch(input_handles=both, tensor=x[:2])
        both = raw.TensorListConcatLists(input_a=both, input_b=both, element_dtype=F)
        return [stack(items) for items in tf.unstack(both, 2)]

    def nested(x):
        return stack(get(push(empty(dtype=tf.variant), from_tensor(x)), 0, dtype=tf.variant))

    yield graph("scatter", scatter_twice, x, i32([3, 1, 0]))
    yield from (graph(case.__name__, case, x) for case in (shared, batch, nested))

    def loop(x, trips, shape):
        def step(i, items):
            return i + 1, put(items, i, get(from_tensor(x), i) @ tf.transpose(x[0]))

        return stack(tf.while_loop(lambda i, _: i < trips, step, [0, reserve(3, shape)])[1])

    yield graph("loop", lambda x, n: loop(x, n, -1), x, i32(2))
    yield graph("loop", lambda x, n: loop(x, n, [2, 2]), x, i32(0))

    for name, case, *inputs in [
        ("reserve", lambda n: stack(reserve(n, [1])), i32(-1)),
        ("reserve", lambda n: stack(reserve(n, [1])), i32([1, 2])),
        ("reserve", lambda s: stack(reserve(1, s)), i32(3)),
        ("reserve", lambda s: stack(reserve(1, s)), i32([-2])),
        ("reserve", lambda s: stack(reserve(1, s)), i32([[1]])),
        ("rows", lambda x: stack(from_tensor(x)), draw()),
        ("rows", lambda x: stack(from_tensor(x, [3, -1])), x),
        ("stack", lambda n: stack(reserve(n, [-1])), i32(2)),
        ("stack", lambda x: stack(from_tensor(x), num_elements=2), x),
        ("stack", lambda x, s: stack(from_tensor(x), s), x, i32([5, 2])),
        ("stack", lambda x: stack(push(from_tensor(x), x)), x),
        ("get", lambda x, i: get(from_tensor(x), i), x, i32(3)),
        ("get", lambda x, i: get(from_tensor(x), i), x, i32(-1)),
        ("get", lambda i: get(reserve(2), i), i32(0)),
        ("set", lambda x: stack(put(reserve(2), 2, x)), row),
        ("set", lambda x: stack(put(reserve(2, [3, -1]), 0, x)), row),
        ("push", lambda x: stack(push(push(empty(capacity=1), x), x)), row),
        ("pop", lambda s: pop(empty(s))[1], i32([1])),
        ("gather", lambda x, i: gather(from_tensor(x), i), x, i32([3])),
        ("gather", lambda x, i: gather(from_tensor(x), i), x, i32([])),
        ("scatter", lambda x, i: stack(scatter(x, i, 3)), x, i32([0, 1, 3])),
        ("scatter", lambda x, i: stack(scatter(x, i, -1)), x, i32([0, 1, -1])),
        ("scatter", lambda x, i: stack(scatter(x, i, -1)), x, i32([0, 1])),
        ("split", lambda x, n: concat(split(x, n)), x, i64([1, 1])),
        ("split", lambda x, n: concat(split(x, n)), x, i64([4, -1])),
        ("split", lambda x, n: concat(split(x, n, [-1, 3, 5])), x, i64([3])),
        ("concat", lambda x: concat(from_tensor(x), [-1]), draw(3)),
        ("concat", lambda x: concat(push(from_tensor(x), tf.transpose(x[0])), [-1, -1]), x),
        ("resize", lambda x, n: stack(resize(from_tensor(x), n)), x, i32(-1)),
        ("sum", lambda x: stack(tf.add_n([from_tensor(x), reserve(2)])), x),
    ]:
        yield refused(graph(name, case, *inputs))


def optionals(draw):
    def value(optional, shape=None):
        return raw.OptionalGetValue(optional=optional, output_types=[F], output_shapes=[shape])

    def some(*components):
        return raw.OptionalFromValue(components=components)

    x = draw(2, 3)
    yield graph("optional", lambda x: value(tf.add_n([some(x), some(x * x)]), [None, 3]), x)
    yield graph(
        "optional", lambda x: [raw.OptionalHasValue(optional=o) for o in (some(x), raw.OptionalNone())], x
    )
    yield refused(graph("optional", lambda x: value(raw.OptionalNone()), x))
    yield refused(graph("optional", lambda x: value(some(x, x)), x))
    yield refused(graph("optional", lambda x: value(some(x), [3, 3]), x))


class Array:
    def __init__(self, size, **options):
        self.handle, flow = raw.TensorArrayV3(size=size, dtype=F, **options)
        self.at = {"handle": self.handle, "flow_in": flow}

    def change(self, op, **arguments):
        self.at["flow_in"] = op(**self.at, **arguments)
        return self

    def write(self, index, x):
        return self.change(raw.TensorArrayWriteV3, index=index, value=x)

    def scatter(self, indices, x):
        return self.change(raw.TensorArrayScatterV3, indices=indices, value=x)

    def split(self, lengths, x):
        return self.change(raw.TensorArraySplitV3, lengths=lengths, value=x)

    def read(self, index):
        return raw.TensorArrayReadV3(**self.at, index=index, dtype=F)

    def gather(self, indices, **options):
        return raw.TensorArrayGatherV3(**self.at, indices=indices, dtype=F, **options)

    def concat(self):
        return raw.TensorArrayConcatV3(**self.at, dtype=F)

    def size(self):
        return raw.TensorArraySizeV3(**self.at)


def arrays(draw):
    x = draw(3, 2, 5)

    def closed(x):
        array = Array(1)
        with tf.control_dependencies([raw.TensorArrayCloseV3(handle=array.handle)]):
            return array.write(0, x).size()

    yield graph("array", lambda x: Array(3).scatter([2, 0, 1], x).gather([1, 2]), x)
    yield graph("array", lambda x: Array(3, clear_after_read=False).write(1, x).gather([1, 1]), x)
    yield graph("array", lambda x: Array(3, identical_element_shapes=True).write(1, x).gather([0, 1]), x)
    yield graph("array", lambda x: Array(2).write(0, x).write(1, x[0]).read(0), x)
    yield graph("array", lambda x: Array(0, dynamic_size=True).write(4, x).size(), x)
    yield graph("array", lambda x, n: Array(3).split(n, x).concat(), x, i64([1, 0, 2]))
    yield graph("array", lambda i: Array(2, element_shape=[2]).read(i), i32(1))
    yield graph("array", lambda i: Array(0).gather(i, element_shape=[2]), i32([]))
    for case, *inputs in [
        (lambda n: Array(n).size(), i32(-1)),
        (lambda x: Array(1).write(1, x).size(), x),
        (lambda x: Array(1, dynamic_size=True).write(-1, x).size(), x),
        (lambda x: Array(1).write(0, x).write(0, x).size(), x),
        (lambda x: Array(1).write(0, x).size(), i32(1)),
        (lambda x: Array(2, identical_element_shapes=True).write(0, x).write(1, x[0]).size(), x),
        (lambda x: Array(2).write(0, x).read(1), x),
        (lambda x: Array(2).write(0, x).read(2), x),
        (lambda x: Array(2).write(0, x).gather([0, 0]), x),
        (lambda x: Array(2).write(0, x).write(1, x[0]).gather([0, 1]), x),
        (lambda x: Array(2).scatter([0, 1, 2], x).size(), x),
        (lambda x: Array(3).scatter([0, 1], x).size(), x),
        (lambda x, n: Array(3).split(n, x).size(), x, i64([1, 2])),
        (lambda x: Array(1).write(0, x).concat(), draw()),
        (lambda i: Array(0).gather(i), i32([])),
        (lambda n: Array(n).concat(), i32(0)),
        (closed, x),
    ]:
        yield refused(graph("array", case, *inputs))


def stacks(draw):
    def run(x, capacity, pushes, pops):
        handle, results = raw.StackV2(max_size=capacity, elem_type=F), []
        for step in range(pushes + pops):
            with tf.control_dependencies(results[-1:]):
                results.append(
                    raw.StackPushV2(handle=handle, elem=x + step)
                    if step < pushes
                    else raw.StackPopV2(handle=handle, elem_type=F)
                )
        return results

    yield graph("stacks", lambda x: run(x, -1, 3, 2), draw(2))
    yield refused(graph("stacks", lambda x: run(x, 1, 2, 0), draw(2)))
    yield refused(graph("stacks", lambda x: run(x, 1, 1, 2), draw(2)))


def maps(draw):
    def filled(keys, values):
        handle = raw.EmptyTensorMap()
        for index in range(3):
            handle = raw.TensorMapInsert(input_handle=handle, key=keys[index], value=values[index:])
        return handle

    def erase(handle, key):
        return raw.TensorMapErase(input_handle=handle, key=key, value_dtype=F)

    def lookup(handle, key):
        return raw.TensorMapLookup(input_handle=handle, key=key, value_dtype=F)

    def stack(handle, dtype=tf.int32):
        return raw.TensorMapStackKeys(input_handle=handle, key_dtype=dtype)

    def use(keys, values):
        before = filled(keys, values)
        after = erase(before, keys[0])
        return [
            (raw.TensorMapSize(input_handle=handle), lookup(handle, keys[1]))
            + tuple(raw.TensorMapHasKey(input_handle=handle, key=keys[index]) for index in (0, 2))
            for handle in (before, after)
        ] + [stack(erase(after, keys[1]), keys.dtype) if keys.shape.rank > 1 else values]

    for keys in (i32([1, 2, 2]), strings([[b"ab", b""], [b"a", b"b"], [b"", b"ab"]]), draw(3, 2)):
        yield graph("maps", use, keys, draw(3))
    keys = i32([5, 3, 4])
    # TensorFlow gives the keys in no fixed order.
    yield graph("maps", lambda keys, x: tf.sort(stack(filled(keys, x))), keys, draw(3))
    for wrong in (
        lambda handle: lookup(handle, 9),
        lambda handle: lookup(handle, tf.constant(3, tf.int64)),
        lambda handle: stack(erase(handle, 9)),
        lambda handle: stack(handle, tf.int64),
        lambda handle: stack(raw.TensorMapInsert(input_handle=handle, key=[1], value=1.0)),
        lambda handle: stack(raw.EmptyTensorMap()),
        lambda handle: stack(raw.OptionalNone()),
    ):
        yield refused(graph("maps", lambda keys, x, wrong=wrong: wrong(filled(keys, x)), keys, draw(3)))


def composites(draw):
    sparse, ragged = b"\x0a\x02\x08\x01", b"\x0a\x02\x08\x03"

    def round_trip(metadata, *dtypes, change=tf.identity):
        def run(*components):
            encoded = raw.CompositeTensorVariantFromComponents(components=components, metadata=ragged)
            return raw.CompositeTensorVariantToComponents(
                encoded=change(encoded), metadata=metadata, Tcomponents=dtypes
            )

        return graph("composites", run, draw(3, dtype=object), i64([0, 1, 3]))

    yield round_trip(ragged, tf.string, tf.int64)
    yield refused(round_trip(sparse, tf.string, tf.int64))
    yield refused(round_trip(b"\x0a", tf.string, tf.int64))
    yield refused(round_trip(ragged, tf.string))
    yield refused(round_trip(ragged, tf.string, tf.int32))
    yield refused(round_trip(ragged, tf.string, tf.int64, change=lambda _: raw.OptionalNone()))


def integer_variants(draw):
    def constant(value):
        variant = {"type_name": "int", "metadata": np.int32(value).tobytes()}
        proto = tensor_pb2.TensorProto(dtype=tf.variant.as_datatype_enum, variant_val=[variant])
        attrs = {
            "dtype": tf.compat.v1.AttrValue(type=proto.dtype),
            "value": tf.compat.v1.AttrValue(tensor=proto),
        }
        return tf.compat.v1.get_default_graph().create_op("Const", [], [tf.variant], attrs=attrs).outputs[0]

    yield graph(
        "variants", lambda: tf.as_string(tf.stack([constant(7), tf.add_n([constant(2), constant(-5)])]))
    )


def cases(draw):
    for family in (lists, optionals, arrays, stacks, maps, composites, integer_variants):
        yield from family(draw)
