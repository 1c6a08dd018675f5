"""Ops that read tensors out of strings."""

import gzip
import zlib

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings

train = tf.train
NONE = strings([])


def feature(values):
    """`None` is a feature of no type, and a type is an empty list of it."""
    if values is None:
        return train.Feature()
    kind, values = (values, []) if isinstance(values, type) else (type(values[0]), values)
    field = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[kind]
    return train.Feature(**{field: {"value": values}})


def features(values):
    return train.Features(feature={key: feature(value) for key, value in values.items()})


def example(**values):
    return train.Example(features=features(values)).SerializeToString(deterministic=True)


def sequence(context, **lists):
    rows = {key: train.FeatureList(feature=map(feature, rows)) for key, rows in lists.items()}
    message = train.SequenceExample(context=features(context), feature_lists={"feature_list": rows})
    return message.SerializeToString(deterministic=True)


def nested(*tags, body):
    for tag in reversed(tags):
        body = bytes([tag, len(body)]) + body
    return body


def entry(key, feature):
    """An example of one feature that is encoded by hand."""
    return nested(0x0A, 0x0A, body=nested(0x12, body=feature) + nested(0x0A, body=key))


EXAMPLES = [
    example(f=[1.5, 2.5], s=[b"a", b""], i=[-1, 2**40, 3], tags=[b"x", b"y"], pairs=[1, 2, 3, 4], other=[1]),
    example(),
    example(f=None, s=[b"c", b"d"], i=int, tags=None, pairs=[5, 6], r=[0.5], words=[b"w"]),
    example(i=[1], f=[0.0, 1.0], r=[1.0]) + example(i=[2, 3], f=None, r=None) + b"\x78\x01",
    entry(b"i", nested(0x1A, body=b"\x08\x07\x08\x81\x01"))
    + entry(b"r", nested(0x12, body=b"\x0d\0\0\x80\x3f")),
]


def parse(serialized, **changes):
    arguments = {
        "names": NONE,
        "sparse_keys": strings([b"i", b"tags"]),
        "dense_keys": strings([b"f", b"s", b"pairs", b"words"]),
        "ragged_keys": strings([b"r"]),
        "dense_defaults": [f32([7, 8]), strings([[b"p", b"q"]]), i64(-1), strings(b"pad")],
        "num_sparse": 2,
        "sparse_types": [tf.int64, tf.string],
        "ragged_value_types": [tf.float32],
        "ragged_split_types": [tf.int32],
        "dense_shapes": [[2], [1, 2], [None, 2], [None]],
    }
    return op("ParseExampleV2", serialized=strings(serialized), **(arguments | changes))


def examples(draw):
    yield from map(parse, [EXAMPLES, [], EXAMPLES * 30, *EXAMPLES[:3]])
    malformed = [
        b"\x0a\x05ab",
        b"\x0b",
        entry(b"i", b"\x22\x00"),
        entry(b"i", nested(0x1A, 0x0A, body=b"\x80")),
    ]
    wrong = [
        example(f=[1.0]),
        example(f=float),
        example(f=[1, 2]),
        example(i=[b"1"]),
        example(pairs=[1, 2, 3]),
    ]
    for serialized in malformed + wrong:
        yield refused(parse([EXAMPLES[0], serialized]))
    yield refused(parse([EXAMPLES]))
    yield refused(parse(EXAMPLES, names=strings([b"one"])))
    yield refused(parse(EXAMPLES, sparse_keys=strings([b"i"])))
    for first, third in [(f32([]), i64(0)), (f32([1]), i64(0)), (f32([1, 2]), i64([]))]:
        yield refused(parse(EXAMPLES, dense_defaults=[first, strings([[b"p", b"q"]]), third, strings(b"")]))

    common = {"dense_defaults": [f32([7, 8])], "sparse_types": [tf.int64, tf.string], "dense_shapes": [[2]]}
    keys = {"sparse_keys": [strings(b"i"), strings(b"tags")], "dense_keys": [strings(b"f")]}
    names = draw(len(EXAMPLES), dtype=object)
    yield op("ParseExample", serialized=strings(EXAMPLES), names=names, **keys, **common)
    yield refused(op("ParseExample", serialized=strings(EXAMPLES[0]), names=NONE, **keys, **common))
    keys = {"num_sparse": 2, "sparse_keys": ["i", "tags"], "dense_keys": ["f"]}
    yield op("ParseSingleExample", serialized=strings(EXAMPLES[0]), **keys, **common)
    yield refused(op("ParseSingleExample", serialized=strings(EXAMPLES), **keys, **common))


SEQUENCES = [
    sequence(
        {"id": [1], "tags": [b"a"]}, xy=[[1.0, 2.0], [3.0, 4.0]], ids=[[1], int, [2, 3]], r=[[b"u"], None]
    ),
    sequence({"r": [1.0, 2.0]}, xy=[], words=[[b"w"], [b"v"]], r=[[b"s", b"t"]]),
]


def sequences():
    context = {"id": tf.io.FixedLenFeature([], tf.int64, 9), "tags": tf.io.VarLenFeature(tf.string)}
    lists = {
        "xy": tf.io.FixedLenSequenceFeature([2], tf.float32),
        "words": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "ids": tf.io.VarLenFeature(tf.int64),
    }
    context["r"], lists["r"] = tf.io.RaggedFeature(tf.float32), tf.io.RaggedFeature(tf.string)

    def newest(serialized):
        function = (
            tf.io.parse_sequence_example
            if isinstance(serialized, list)
            else tf.io.parse_single_sequence_example
        )

        def build(x):
            x.set_shape(np.shape(serialized))
            return tf.nest.flatten(function(x, context, lists), expand_composites=True)

        return graph("ParseSequenceExampleV2", build, strings(serialized))

    yield from map(newest, [SEQUENCES, [], *SEQUENCES])
    wrong = [sequence({}), sequence({}, xy=[[1.0]]), sequence({}, xy=[[1, 2]]), sequence({}, xy=[None])]
    for serialized in [*wrong, sequence({"id": [1, 2]}, xy=[]), sequence({"id": None}, xy=[]), b"\x12\x05a"]:
        yield refused(newest([SEQUENCES[0], serialized]))

    common = {
        "context_dense_defaults": [i64(9)],
        "context_sparse_types": [tf.string],
        "context_dense_shapes": [[]],
        "feature_list_dense_types": [tf.float32, tf.string],
        "feature_list_sparse_types": [tf.int64],
        "feature_list_dense_shapes": [[2], []],
    }
    keys = {"context_sparse": ["tags"], "context_dense": ["id"], "feature_list_sparse": ["ids"]}
    keys["feature_list_dense"] = ["xy", "words"]
    attributes = {f"{kind}_keys": names for kind, names in keys.items()}
    operands = {name: [strings(key.encode()) for key in names] for name, names in attributes.items()}
    attributes |= {f"N{kind}": len(names) for kind, names in keys.items()}
    for optional, wrap in [([b"words"], lambda case: case), ([], refused)]:
        flags = {"feature_list_dense_missing_assumed_empty": optional, "debug_name": NONE}
        yield wrap(op("ParseSequenceExample", serialized=strings(SEQUENCES), **flags, **attributes, **common))
        flags = {"feature_list_dense_missing_assumed_empty": strings(optional), "debug_name": strings(b"n")}
        yield wrap(
            op("ParseSingleSequenceExample", serialized=strings(SEQUENCES[0]), **flags, **operands, **common)
        )


def numbers():
    floats = [
        b"1",
        b" -.5e1\t",
        b"+2.",
        b"INF",
        b"-infinity",
        b"nan",
        b"1e400",
        b"1e-50",
        b"0x1.8p1",
        b"-0XF",
    ]
    for dtype in (tf.float32, tf.float64):
        yield op("StringToNumber", string_tensor=strings(floats), out_type=dtype)
    for dtype in (tf.int32, tf.int64, tf.uint32, tf.uint64):
        limits = [b"%d" % dtype.min, b"%d" % dtype.max, b" +007\n"]
        yield op("StringToNumber", string_tensor=strings(limits), out_type=dtype)
        yield refused(op("StringToNumber", string_tensor=strings(b"%d" % (dtype.max + 1)), out_type=dtype))
    for text in (b"", b"1 2", b"1e", b"1,5", b"+-1", b"0x"):
        yield refused(op("StringToNumber", string_tensor=strings(text)))
    yield refused(op("StringToNumber", string_tensor=strings(b"1.0"), out_type=tf.int32))


def csv():
    def decode(*records, defaults=None, **options):
        defaults = defaults or [i32([]), f32([1.5]), strings(b"none")]
        return op("DecodeCSV", records=strings(records), record_defaults=defaults, **options)

    yield decode(b"1,2.5,a b", b" 2 ,,", b'"3","4","x,""y""\n"', b'\n4,NA,""', na_value="NA")
    yield decode([b'1;2;"a"'], [b"3;;,"], field_delim=";", use_quote_delim=False)
    yield decode(b'0,1,"x",2,a,"broken', b"0,1,,2,", select_cols=[1, 3, 4])
    yield decode(b"9000000000,0.1", defaults=[i64([]), np.array([], np.float64)])
    for record in (
        b"",
        b"1,2",
        b"1,2,3,4",
        b",2,a",
        b"1.5,2,a",
        b"1,x,a",
        b'1,2,a"',
        b'1,2,"a',
        b'1,2,"a"b"',
        b"1,2,a\n",
    ):
        yield refused(decode(record))
    yield refused(decode(b"1", defaults=[i32([1, 2])]))
    yield refused(decode(b"1,2,3", field_delim=",,"))
    yield refused(decode(b"1,2,3", select_cols=[2, 1, 0]))


def binary(draw):
    raw = strings([[draw.rng.bytes(15) + b"!"], [b"0123456789abcdef"]])
    for dtype in (tf.uint8, tf.int16, tf.int64):
        for little in (True, False):
            yield op("DecodeRaw", bytes=raw, out_type=dtype, little_endian=little)
    yield op("DecodeRaw", bytes=raw[1], out_type=tf.complex64, little_endian=False)
    yield op("DecodeRaw", bytes=NONE, out_type=tf.float32)
    uneven = strings([b"", b"abcde", b"0123456789"])
    for little in (True, False):
        yield op(
            "DecodePaddedRaw",
            input_bytes=uneven,
            fixed_length=i32(8),
            out_type=tf.int32,
            little_endian=little,
        )
    yield refused(op("DecodeRaw", bytes=uneven, out_type=tf.uint8))
    yield refused(op("DecodeRaw", bytes=uneven[1:2], out_type=tf.int16))
    for length in (0, 3, [4]):
        yield refused(op("DecodePaddedRaw", input_bytes=uneven, fixed_length=i32(length), out_type=tf.int16))

    for tensor in (draw(2, 3), draw(dtype=np.int64), draw(0, 2), draw(2, dtype=bool), uneven):
        yield op("SerializeTensor", tensor=tensor)
        serialized = strings(tf.make_tensor_proto(tensor).SerializeToString())
        yield op("ParseTensor", serialized=serialized, out_type=tf.as_dtype(tensor.dtype))
    for wrong in (serialized, serialized[None], strings(b"\xff"), strings(b"")):
        yield refused(op("ParseTensor", serialized=wrong, out_type=tf.float32))

    for pad in (True, False):
        yield op("EncodeBase64", input=strings([b"", b"a", b"ab", b"\xfb\xff\xfe"]), pad=pad)
    yield op("DecodeBase64", input=strings([b"", b"YQ", b"YR==", b"YWI=", b"-__-"]))
    for text in (b"Y", b"YQ=", b"+/+/", b"Y===", b"YQ==YQ=="):
        yield refused(op("DecodeBase64", input=strings(text)))

    text = b"compressible " * 20
    packed = {
        "": [text],
        "ZLIB": [zlib.compress(text), zlib.compress(text)[:-4], b""],
        "GZIP": [gzip.compress(text, mtime=0), gzip.compress(b"ab", mtime=0) * 2],
        "ZSTD": [b"\x28\xb5\x2f\xfd\x20\x05\x2b\x00\x00z"],
    }
    for kind, streams in packed.items():
        yield op("DecodeCompressed", bytes=strings(streams), compression_type=kind)
    for kind in ("ZLIB", "GZIP", "ZSTD", "LZ4"):
        yield refused(op("DecodeCompressed", bytes=strings(text), compression_type=kind))


def cases(draw):
    yield from examples(draw)
    yield from sequences()
    yield from numbers()
    yield from csv()
    yield from binary(draw)
