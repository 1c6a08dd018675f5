"""Protobuf messages of any type, and tf.Example in JSON."""

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from kit import f32, graph, i32, op, refused, strings

Field = descriptor_pb2.FieldDescriptorProto
# The types of tensor that each kind of field can have.
KINDS = {
    "double": ["float64"],
    "float": ["float32", "float64"],
    "bool": ["bool"],
    "enum": ["int32"],
    **dict.fromkeys(["int32", "sint32", "sfixed32"], ("int32", "int64")),
    **dict.fromkeys(["int64", "sint64", "sfixed64"], ("int64",)),
    **dict.fromkeys(["uint32", "fixed32"], ("uint32", "uint64")),
    **dict.fromkeys(["uint64", "fixed64"], ("uint64",)),
    **dict.fromkeys(["string", "bytes"], ("string",)),
}


def schema():
    """Has each kind as `one_`, which has a default, as `many_` and, for numbers, as `packed_`."""
    file = descriptor_pb2.FileDescriptorProto(name="all.proto", package="test")
    enum = file.enum_type.add(name="Sign")
    for name, number in (("PLUS", 1), ("MINUS", -1)):
        enum.value.add(name=name, number=number)
    message = file.message_type.add(name="All")

    def add(name, kind, label=Field.LABEL_OPTIONAL, **more):
        number, code = 99 - len(message.field), Field.Type.Value(f"TYPE_{kind.upper()}")
        more = {"type_name": ".test.Sign"} | more if kind == "enum" else more
        return message.field.add(name=name, number=number, type=code, label=label, **more)

    for kind, dtypes in KINDS.items():
        add(f"one_{kind}", kind, default_value={"bool": "true", "enum": "MINUS"}.get(kind, "7"))
        add(f"many_{kind}", kind, Field.LABEL_REPEATED)
        if "string" not in dtypes:
            add(f"packed_{kind}", kind, Field.LABEL_REPEATED).options.packed = True
    add("inner", "message", type_name=".test.All")
    message.nested_type.add(name="Part").field.add(name="n", number=1, type=Field.TYPE_INT32, label=1)
    add("part", "group", type_name=".test.All.Part")
    message.extension_range.add(start=100, end=200)
    file.extension.add(name="extra", number=100, type=Field.TYPE_INT32, label=1, extendee=".test.All")
    return file


FILE = schema()
ALL = {
    "message_type": "test.All",
    "descriptor_source": b"bytes://" + descriptor_pb2.FileDescriptorSet(file=[FILE]).SerializeToString(),
}
POOL = descriptor_pool.DescriptorPool()
POOL.Add(FILE)
All = message_factory.GetMessageClass(POOL.FindMessageTypeByName("test.All"))


def values(kind):
    if kind in ("string", "bytes"):
        return [b"", b"ab", "é".encode()]
    if "int" in kind or "fixed" in kind:
        limits = np.iinfo(KINDS[kind][0])
        return [int(limits.min), int(limits.max), 300]
    return {"bool": [False, True, True], "enum": [1, -1, 1]}.get(kind, [-0.1, np.inf, 2.5])


def decode(messages, fields, **more):
    arguments = ALL | {"field_names": list(fields), "output_types": list(fields.values())} | more
    return op("DecodeProtoV2", bytes=strings(messages), **arguments)


def encode(sizes, fields, **more):
    arguments = ALL | {"field_names": list(fields), "values": list(fields.values())} | more
    return op("EncodeProto", sizes=i32(sizes), **arguments)


def every_kind():
    fields = [(field.name, field.name.split("_")[1]) for field in FILE.message_type[0].field[:-2]]
    full = All(**{name: values(kind)[0] if "one_" in name else values(kind) for name, kind in fields})
    full = full.SerializeToString()
    for choice in (0, -1):
        dtypes = {name: KINDS[kind][choice] for name, kind in fields}
        yield decode([[full, b""], [full + full, full]], dtypes)
        rows = {
            name: np.array([values(kind)] * 2, dtypes[name].replace("string", "O")) for name, kind in fields
        }
        yield encode([[3] * len(rows), [index % 2 for index in range(len(rows))]], rows)


def messages():
    nested = All(inner=All(one_int32=4), part={"n": 5})
    nested.Extensions[POOL.FindExtensionByName("test.extra")] = -6
    twice = All(inner=All(one_bool=False)).SerializeToString() + nested.SerializeToString()
    yield decode(twice, {"inner": tf.string, "part": tf.string, "test.extra": tf.int32})
    yield decode([twice], {"inner": tf.string}, sanitize=True)
    yield decode([twice], {})
    text = {"message_format": "text"}
    yield decode(
        [b"many_int32: [1, -2] one_enum: PLUS", b""], {"many_int32": tf.int64, "one_enum": tf.int32}, **text
    )
    yield encode([[1, 1]], {"inner": strings([[b"\x08\x01"]]), "part": strings([[b"\x08\x02"]])})
    local = {"message_type": "tensorflow.FloatList", "descriptor_source": "local://"}
    yield decode([tf.train.FloatList(value=[1, 2]).SerializeToString()], {"value": tf.float32}, **local)
    yield encode([[2]], {"value": f32([[1, 2, 3]])}, **local)

    one = {"one_int32": tf.int32}
    for damaged in (twice[:-1], b"\0", b"\x0c"):
        yield refused(decode([damaged], one))
    yield refused(decode([twice[:-1]], one, sanitize=True))
    yield refused(decode([b"absent: 1"], one, **text))
    yield refused(decode([], one))
    yield refused(decode([b""], {"absent": tf.int32}))
    yield refused(decode([b""], {"one_int64": tf.int32}))
    for wrong in (
        {"message_type": "test.No"},
        {"message_format": "xml"},
        {"descriptor_source": b"bytes://\x0a"},
    ):
        yield refused(decode([b""], one, **wrong))
    for sizes, row in [([[2]], i32([[1]])), ([1], i32([1])), ([[1], [1]], i32([[1]])), ([[1]], f32([[1]]))]:
        yield refused(encode(sizes, {"one_int32": row}))


def json_examples():
    def parse(texts):
        types = {"f": tf.float32, "i": tf.int64, "b": tf.string}
        features = {name: tf.io.VarLenFeature(dtype) for name, dtype in types.items()}
        parsed = tf.io.parse_example(tf.io.decode_json_example(texts), features)
        return [(column.indices, column.values) for column in parsed.values()]

    texts = [
        b'{"features": {"feature": {"i": {"int64List": {"value": [1, "-9007199254740993"]}}, "b": {}}}}',
        b'{"features": {"feature": {"f": {"float_list": {"value": [0.1, "NaN", "-Infinity", 3]}}}}}',
        b' {"features": {"feature": {"b": {"bytesList": {"value": ["YWI=", "-_8", ""]}}}}}\r\n',
        b'{"features": null}',
        b"{}",
    ]
    yield graph("DecodeJSONExample", parse, strings(texts))
    yield op("DecodeJSONExample", json_examples=strings([[texts[2]], [b"{}"]]))
    for text in (b"{", b'{"other": 1}', b"{} x", texts[0].replace(b"[1,", b"[1.5,")):
        yield refused(op("DecodeJSONExample", json_examples=strings(text)))


def cases(draw):
    yield from every_kind()
    yield from messages()
    yield from json_examples()
