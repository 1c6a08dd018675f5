"""Ops on strings."""

import numpy as np
from kit import f32, i32, i64, op, refused, strings

WORDS = strings([[b"", b"Ab c", "Größe".encode()], [b" x\t\x0b", "ΟΔΟΣ İ".encode(), b"\xffa\x00B"]])


def utf8(*texts):
    return strings([text.encode() for text in texts])


def elementwise(draw):
    x, row, column = draw(2, 3, dtype=object), draw(3, dtype=object), draw(2, 1, dtype=object)
    for a, b in [(x, x), (x, x[0]), (column, row), (x, strings(x[0, 0])), (x[:0], row)]:
        for name in ("Add", "Equal", "NotEqual"):
            yield op(name, x=a, y=b)
    yield refused(op("Add", x=x, y=row[:2]))
    yield refused(op("Equal", x=x, y=row[:2]))
    for a, b in [(x, row[:2]), (x, x[0]), (draw(2), draw(3)), (i32([[1], [2]]), i32([1, 2, 3]))]:
        for name in ("Equal", "NotEqual"):
            yield op(name, x=a, y=b, incompatible_shape_error=False)
    yield op("SelectV2", condition=draw(2, 3, dtype=bool), t=row, e=column)
    yield op("SelectV2", condition=np.array(True), t=strings(b"yes"), e=x)
    yield op("Select", condition=np.array([True, False]), x=x, y=WORDS)
    yield refused(op("SelectV2", condition=draw(2, dtype=bool), t=row, e=row))


def joins(draw):
    x = draw(2, 3, 2, dtype=object)
    yield op("StringJoin", inputs=[WORDS, strings(b"-"), WORDS], separator=b"\xfe ")
    yield op("StringJoin", inputs=[strings(b"a"), strings(b"b")])
    yield op("StringJoin", inputs=[x[:0], strings(b"b")])
    yield refused(op("StringJoin", inputs=[WORDS, WORDS[0]]))
    for axes in ([], 1, [0, 2], [2, 0], [-1, 1, 0]):
        yield op("ReduceJoin", inputs=x, reduction_indices=i32(axes), separator=",", keep_dims=axes == 1)
    yield op("ReduceJoin", inputs=x[:, :0], reduction_indices=i32(1))
    for axes in ([1, -2], 3):
        yield refused(op("ReduceJoin", inputs=x, reduction_indices=i32(axes)))

    def segments(inputs, ids, count):
        return op("UnsortedSegmentJoin", inputs=inputs, segment_ids=ids, num_segments=count, separator=":")

    yield segments(WORDS, i32([[2, 2, 0], [2, 0, 0]]), i32(4))
    yield segments(x, i64([1, 1]), i64(2))
    for ids, count in [
        ([0, 2], 2),
        ([-1, 0], 2),
        ([0], 1),
        (0, 1),
        ([0, 0], -1),
        ([0, 0], [1]),
        ([[[[0]]]], 1),
    ]:
        yield refused(segments(x, i32(ids), i32(count)))


def ngrams(draw):
    def case(splits, widths, pad_width, short=False):
        pads = {"left_pad": "<", "right_pad": ">", "pad_width": pad_width, "preserve_short_sequences": short}
        data = draw(splits[-1] if splits[-1] < 9 else 2, dtype=object)
        return op("StringNGrams", data=data, data_splits=splits, separator="_", ngram_widths=widths, **pads)

    for widths, pad_width in [([1, 2], 0), ([3], -1), ([4, 2], 1), ([5], 9)]:
        yield case(i64([0, 4, 4, 5]), widths, pad_width)
    yield case(i32([0, 1, 1, 7]), [5], 1, short=True)
    yield case(i64([0, 0]), [2], -1)
    for splits in ([1, 2], [0, 3, 2], [0, 9]):
        yield refused(case(i64(splits), [2], 0))
    yield refused(case(i64([0, 2]), [0], 0))
    yield refused(case(i64([0, 2]), [], -1, short=True))


def splits():
    text = strings([b"a,b;;c ", b"", b"  one \t two\x0bthree  ", b";;", b"   "])
    for delimiter in (b"", b";", b"; ,"):
        for skip in (True, False):
            yield op("StringSplit", input=text, delimiter=strings(delimiter), skip_empty=skip)
    for separator in (b"", b" ", b";;"):
        for most in (-1, 0, 1, 3):
            yield op("StringSplitV2", input=text, sep=strings(separator), maxsplit=most)
    across_blocks = [b"a" * 64, b" " * 63 + b"ab c", b"abc \t" * 13, b"a" * 63 + b" b", b"a " * 64]
    yield op("StringSplitV2", input=strings(across_blocks), sep=strings(b""))
    yield op("StringSplitV2", input=text[:0], sep=strings(b" "))
    yield op("StringSplitV2", input=strings([b"a bc " * 700, b"d " * 900] * 3), sep=strings(b"bc"))
    yield refused(op("StringSplit", input=WORDS, delimiter=strings(b" ")))
    yield refused(op("StringSplit", input=text, delimiter=text))
    yield refused(op("StringSplitV2", input=strings(b"a"), sep=strings(b" ")))
    yield refused(op("StringSplitV2", input=text, sep=text))


def transforms():
    yield op("StringStrip", input=WORDS)
    for encoding in ("", "utf-8"):
        yield op("StringLower", input=WORDS, encoding=encoding)
        yield op("StringUpper", input=WORDS, encoding=encoding)
    yield refused(op("StringLower", input=WORDS, encoding="latin-1"))
    text = utf8("añb€c😀", "12345")
    for unit in ("BYTE", "UTF8_CHAR"):
        yield op("StringLength", input=WORDS, unit=unit)
        pos, length = np.meshgrid(i32([0, 2, 5, -1, -4]), i32([0, 2, 99]))
        yield op("Substr", input=text, pos=pos.reshape(-1, 1), len=length.reshape(-1, 1), unit=unit)
        yield op("Substr", input=text, pos=i64(1), len=i64(-1), unit=unit)
        for pos in (6, -6):
            yield refused(op("Substr", input=text, pos=i32(pos), len=i32(1), unit=unit))
    yield refused(op("Substr", input=text, pos=i32(-1), len=i32(-1), unit="UTF8_CHAR"))
    yield refused(op("Substr", input=text, pos=i32([0, 0]), len=i32(1)))
    yield refused(op("Substr", input=text, pos=i32([0, 0, 0]), len=i32([1, 1, 1])))


def printing(draw):
    floats = [0, -0.0, 0.5, 2.5, 0.125, -1e-5, 1e-4, 99999.95, 1e6, 123456789, 1e30, np.inf, -np.inf, np.nan]
    for notation in ({}, {"scientific": True}, {"shortest": True}):
        for precision, width, fill in [(-1, -1, ""), (0, 8, "#"), (2, 9, "0"), (1, 7, "-"), (20, 0, "+")]:
            yield op("AsString", input=f32(floats), precision=precision, width=width, fill=fill, **notation)
    for dtype in (np.float16, np.float64, np.complex64, np.complex128, np.bool_, np.int8, np.uint16, object):
        yield op("AsString", input=draw(2, 2, dtype=dtype), width=6, fill=" ")
    yield op("AsString", input=i64([-(2**63), -5, 2**63 - 1]), width=4, fill="0")
    yield op("AsString", input=np.array([2**64 - 1], np.uint64), fill="+")
    yield op("AsString", input=WORDS)
    for options in ({"precision": 2}, {"scientific": True}, {"fill": "ab"}, {"fill": "x"}):
        yield refused(op("AsString", input=i32(1), **options))
    yield refused(op("AsString", input=f32(1), scientific=True, shortest=True))

    values = [f32(floats), np.array(floats) / 3, draw(7, 1, 8), i32(3), WORDS, strings(b"'\"\\\n\x7f")]
    values += [
        draw(3, dtype=bool),
        draw(0, 2),
        draw(2, 0),
        draw(3, dtype=np.int8),
        draw(4, dtype=np.complex64),
    ]
    for summarize in (3, 1, 0, -1):
        yield op("StringFormat", inputs=values, template="<{}>" * 11, placeholder="{}", summarize=summarize)


PATTERNS = [
    *(
        r"\w+",
        r"\W",
        r"\d|\s",
        r"[^\S\n]+",
        r"\b",
        r"\B.",
        "",
        "a*",
        "b*?",
        "^|$",
        "(?m)^.",
        "(?s).$",
        r"\C\z",
    ),
    *(
        r"\Qa.b*\E+",
        r"\Q[a",
        "[[:punct:][:upper:]]",
        "[[:^alpha:]]+",
        "[a&&b~~[]",
        "[]a-]",
        "[^]-a]",
        "[--0]",
    ),
    *(
        "a{2}",
        "a{,2}",
        "{1,",
        "a{1,}?b",
        "}]",
        r"\<\_\ \#",
        r"\141\x62\x{E9}?",
        r"\t\v\0",
        "(?i)STRAßE|k",
        "(?U)a+",
    ),
    *(
        r"\pL\p{Ll}",
        r"\p{Greek}+|\p{^Han}$",
        r"[\PL\p{Lu}]",
        r"\p{C}",
        r"[\x{D800}-\x{FFFF}]",
        "(?P<n>a)|(?i:B)",
    ),
    r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""",
]


def regular_expressions():
    text = utf8(
        "", "aab", "a.b** [a", "Straße é٣ Ωω 漢\n\x0b-0", "a{,2}{1,}] &~<_ #\t\x0b\0", "\u212a\ufffd\u0378\n"
    )
    for pattern in PATTERNS:
        yield op("StaticRegexReplace", input=text, pattern=pattern, rewrite=r"<\0>")
    for pattern in ("a|aab", "a*?b", ".*", "(?s).*", ""):
        yield op("StaticRegexFullMatch", input=text, pattern=pattern)
    yield op("RegexFullMatch", input=WORDS, pattern=strings(rb"\PN+"))
    for rewrite in (rb"\2\\\1$1", rb"\3", rb"x\ny", b"\xff\\"):
        for everywhere in (True, False):
            operands = {"pattern": strings(b"(a)|(b)"), "rewrite": strings(rewrite)}
            yield op("RegexReplace", input=text, replace_global=everywhere, **operands)
    for pattern, rewrite in (
        (r"[!-/\[\]]", ""),
        (r"\s", "_"),
        ("(?i)[k-s]", ""),
        ("[^a]", "_"),
        ("[a.]", "é"),
    ):
        yield op("StaticRegexReplace", input=text, pattern=pattern, rewrite=rewrite)
    yield op("StaticRegexReplace", input=WORDS, pattern="x*", rewrite="-")
    invalid = [
        "(",
        "a)(b",
        "[a",
        "*",
        "a**",
        "a{2}{3}",
        "a{1001}",
        "a{3,2}",
        "[z-a]",
        r"\1",
        r"\e",
        "\\",
        "(?=a)",
    ]
    for pattern in [*invalid, "(?x)a", r"\p{Nothing}", r"\p{Letter}", r"\u0041", r"[\b]"]:
        yield refused(op("RegexFullMatch", input=text, pattern=strings(pattern.encode())))
    yield refused(op("StaticRegexReplace", input=text, pattern="(", rewrite=""))
    yield refused(op("RegexFullMatch", input=text, pattern=text))
    yield refused(op("RegexReplace", input=text, pattern=strings(b"a"), rewrite=text))


def unicode():
    broken = strings([b"a\x01\xc3\xa9\xf0\x9f\x98\x80", b"", b"\xe2\x82z\xff\xc0\xaf\xed\xa0\x80\xf0\x9f"])
    for options in ({}, {"errors": "ignore"}, {"replacement_char": 63, "replace_control_characters": True}):
        yield op("UnicodeDecodeWithOffsets", input=broken, input_encoding="UTF-8", **options)
        yield op(
            "UnicodeTranscode", input=broken, input_encoding="utf8", output_encoding="UTF-16-BE", **options
        )
    yield op("UnicodeDecode", input=WORDS, input_encoding="UTF-8", Tsplits=np.int32)
    samples = {
        "añ😀": ["UTF-16", "UTF-16-BE", "UTF-16-LE", "UTF-32", "UTF-32-BE", "UTF-32-LE"],
        "añ": ["ISO-8859-1", "windows-1252", "ISO-8859-15"],
        "\x1a\x1c\x7fa日本": ["Shift_JIS", "EUC-JP", "Big5", "GBK", "gb18030", "euc_kr"],
        "\x1aaЖ": ["KOI8-R", "cp1251", "cp866"],
    }
    for text, encodings in samples.items():
        for encoding in encodings:
            encoded = text.encode(encoding)
            whole_and_cut = strings([encoded, encoded[:-1]])
            yield op("UnicodeDecodeWithOffsets", input=whole_and_cut, input_encoding=encoding)
    wide = strings([b"\xfe\xff\x00a", b"\x00a\xd8\x00\x00b\xdc\x00", b"\xd8\x00"])
    yield op("UnicodeTranscode", input=wide, input_encoding="UTF-16", output_encoding="UTF-32-BE")
    yield op("UnicodeTranscode", input=WORDS, input_encoding="US-ASCII", output_encoding="UTF-8")
    yield refused(op("UnicodeDecode", input=broken, input_encoding="UTF-8", errors="strict"))
    yield refused(op("UnicodeDecode", input=broken, input_encoding="Klingon"))
    yield refused(op("UnicodeDecode", input=broken, input_encoding="UTF-8", replacement_char=0x110000))
    strict = {"input_encoding": "UTF-8", "output_encoding": "UTF-8", "errors": "strict"}
    yield refused(op("UnicodeTranscode", input=broken[:1], replace_control_characters=True, **strict))

    def encode(splits, encoding="UTF-8", **options):
        codes = i32([97, 0x1F600, -1, 0xD800, 0x110000, 0])
        return op(
            "UnicodeEncode", input_values=codes, input_splits=splits, output_encoding=encoding, **options
        )

    yield encode(i64([0, 2, 2, 6]))
    yield encode(i32([0, 6]), "UTF-16-BE", errors="ignore")
    yield encode(i64([0, 6]), "UTF-32-BE", replacement_char=63)
    yield refused(encode(i64([0, 6]), errors="strict"))
    for splits in ([], [1, 6], [0, 5], [0, 4, 2, 6], [[0, 6]]):
        yield refused(encode(i64(splits)))
    yield op("UnicodeScript", input=i32([[*map(ord, "a1Жあア漢한ไאع\u0301😀\u0378"), -1, 0xD800, 0x110000]]))


def cases(draw):
    yield from elementwise(draw)
    yield from joins(draw)
    yield from ngrams(draw)
    yield from splits()
    yield from transforms()
    yield from printing(draw)
    yield from regular_expressions()
    yield from unicode()
