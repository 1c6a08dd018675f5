"""Hash tables, and the ops that name files. A named table is filled first, since each case runs twice."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings

raw = tf.raw_ops
WORDS = strings([b"", b"a", b"a\0", b"eight ch", b"more than eight"])


def script(name, kind, *steps, markers=(), **attributes):
    """A case that makes a table and does steps in order: each an op's name, and its operands after the handle."""
    sample = next(step for step in steps if len(step) == 3)
    key_dtype, value_dtype = (tf.as_dtype(x.dtype) for x in sample[1:])
    version = "V2" if kind.endswith("V2") or kind.startswith("Anonymous") else ""
    names = {"Find": ("keys", "default_value"), "Size": (), "Export": (), "Remove": ("keys",)}

    def build(*inputs):
        inputs, results, done = iter(inputs), [], []
        keys = dict(zip(("empty_key", "deleted_key"), markers, strict=False))
        typed = keys if markers else {"key_dtype": key_dtype}
        handle = getattr(raw, kind)(value_dtype=value_dtype, **typed, **attributes)
        for step, *_ in steps:
            arguments = {argument: next(inputs) for argument in names.get(step, ("keys", "values"))}
            if step == "Import":  # Only the kernel takes a dense table's buckets, which are matrices.
                arguments = {
                    key: tf.compat.v1.placeholder_with_default(x, None) for key, x in arguments.items()
                }
            if step == "Export":
                arguments = {"Tkeys": key_dtype, "Tvalues": value_dtype}
            op_name = "InitializeTable" if step == "Initialize" else f"LookupTable{step}"
            with tf.control_dependencies(done):
                done = tf.nest.flatten(getattr(raw, op_name + version)(table_handle=handle, **arguments))
            results += [x for x in done if isinstance(x, tf.Tensor)]
        with tf.control_dependencies(done):
            return [tf.identity(x) for x in results or [tf.constant(0)]]

    return graph(name, build, *(x for step in steps for x in step[1:]))


def immutable(draw):
    for kind in ("HashTable", "HashTableV2", "AnonymousHashTable"):
        asked = strings([[b"a\0", b"eight ch"], [b"more than eighT", b"more than eight"], [b"", b"\0"]])
        yield script(kind, kind, ("Initialize", WORDS, i64(range(5))), ("Find", asked, i64(-1)), ("Size",))
    fixed = lambda name, *steps: script(name, "HashTableV2", *steps)
    ids = ("Import", i64([7, -1, 0, 1 << 40, 3]), WORDS)
    yield fixed("found", ids, ("Find", i64([3, -1, 3]), strings(b"?")))
    yield fixed("missing", ids, ("Find", i64([3, 4]), strings(b"?")), ("Find", i64(9), strings(b"")))
    yield fixed("first_default", ids, ("Find", i64([5, 6]), strings([b"x", b"y"])))
    yield script(
        "repeated", "AnonymousHashTable", ("Import", i32([1, 1]), f32([2, 2])), ("Size",), ("Export",)
    )
    yield fixed("no_keys", ids, ("Find", draw(0, 2, dtype=np.int64), strings(b"")))
    yield refused(fixed("unfilled", ("Find", i64([1]), i64(0))))
    yield refused(fixed("conflict", ("Import", i64([1, 1]), i64([2, 3]))))
    yield refused(fixed("refilled", ids, ("Import", i64([1]), strings([b"a"]))))
    yield refused(fixed("uneven", ("Import", i64([1, 2]), i64([2]))))
    yield refused(fixed("empty", ("Import", i64([]), i64([]))))
    yield refused(fixed("matrix", ("Initialize", i64([[1]]), i64([[2]]))))
    yield refused(fixed("default", ids, ("Find", i64([1]), strings([b"x", b"y"]))))
    yield refused(fixed("mistyped", ids, ("Find", i32([1]), strings(b""))))
    yield refused(fixed("mistyped", ids, ("Find", i64([1]), i64(0))))
    yield refused(fixed("immutable", ids, ("Insert", *ids[1:])))
    yield refused(fixed("immutable", ids, ("Remove", i64([7]))))


def mutable(draw):
    for stem, shape in (("MutableHashTable", ()), ("MutableHashTableOfTensors", (2,))):
        shaped = {"value_shape": shape} if shape else {}
        for kind in (stem, f"{stem}V2", f"Anonymous{stem}"):
            for keys, dtype in ((WORDS, np.float32), (i64([4, 0, -9, 2, 1]), object)):
                values = lambda *outer, shape=shape, dtype=dtype: draw(*outer, *shape, dtype=dtype)
                steps = [("Import", keys[:3], values(3)), ("Insert", keys[[2, 4, 4]], values(3))]
                if kind != stem:
                    steps += [("Remove", keys[[0, 3]]), ("Find", keys, values(5))]
                steps += [("Size",), ("Find", keys, values())]
                yield script(kind, kind, *steps, **shaped)
        kind, start = f"{stem}V2", ("Import", i64(range(100)), draw(100, *shape))
        shrunk = [("Remove", i64(range(99))), ("Export",), ("Insert", i64([5]), draw(1, *shape))]
        yield script("shrunk", kind, start, *shrunk, ("Find", i64([5, 6, 99]), draw(*shape)), **shaped)
        yield refused(script("uneven", kind, ("Insert", i64([1, 2]), draw(3, *shape)), **shaped))
        yield refused(script("default", kind, ("Find", i64([1, 2]), draw(3)), **shaped))
        yield refused(script("mistyped", kind, start, ("Remove", i32([1])), **shaped))
    yield refused(script("not_initializable", "MutableHashTableV2", ("Initialize", i64([1]), i64([1]))))


def dense(draw):
    def table(name, markers, *steps, buckets=16, **attributes):
        kind = "AnonymousMutableDenseHashTable"
        return script(name, kind, *steps, markers=markers, initial_num_buckets=buckets, **attributes)

    numbers, pairs = (i64(-1), i64(-2)), (i64([0, 0]), i64([0, 1]))
    for markers, keys in (
        (numbers, i64([3, 19, 35, -7, 8])),
        ((i32(-1), i32(-2)), i32([3, 19, 35, -7, 8])),
        (pairs, draw.integers(1, 99, 5, 2, dtype=np.int64)),
        ((b"-", b"+"), WORDS),
        (([b"-", b""], [b"+", b""]), np.stack([WORDS, WORDS[::-1]], 1)),
    ):
        steps = [("Insert", keys, draw(5)), ("Remove", keys[:1]), ("Find", keys, f32(9)), ("Size",)]
        yield table("buckets", markers, steps[0], ("Export",))
        yield table("dense", markers, *steps)
    yield table(
        "grown", numbers, ("Insert", i64(range(7)), draw(7, 2)), ("Export",), buckets=4, value_shape=[2]
    )
    buckets = ("Import", i64([[-1], [5], [-2], [3]]), draw(4, 1))
    yield script(
        "imported", "MutableDenseHashTableV2", buckets, ("Find", i64([5, 3, 4]), f32(0)), markers=numbers
    )
    find = ("Find", i64([1]), f32(0))
    for marker in numbers:
        yield refused(table("marker", numbers, ("Find", marker[None], f32(0))))
        yield refused(table("marker", numbers, ("Insert", marker[None], f32([0]))))
    yield refused(table("key_shape", pairs, ("Find", i64([1, 2, 3]), f32(0))))
    yield refused(table("equal_markers", (i64(0), i64(0)), find))
    yield refused(table("unlike_markers", (i64(0), i64([1, 2])), find))
    yield refused(table("buckets", numbers, find, buckets=12))
    yield refused(table("load", numbers, find, max_load_factor=1.0))


def cases(draw):
    for group in (immutable, mutable, dense):
        yield from group(draw)
    yield op("ShardedFilename", basename=strings(b"a/b"), shard=i32(3), num_shards=i32(123456))
    yield op("ShardedFilespec", basename=strings(b"a/b"), num_shards=i32(2))
    yield refused(op("ShardedFilename", basename=strings([b"a"]), shard=i32(0), num_shards=i32(1)))
    yield refused(op("ReadFile", filename=strings([b"a", b"b"])))
