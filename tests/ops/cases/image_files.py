"""Decoding and encoding images."""

import struct
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf
from kit import graph, i32, op, refused, strings

FIXTURES = Path(__file__).parents[2] / "fixtures/images"


def photo(draw, height, width, channels=3):
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / 3 + y / (2 + channel)) for channel in range(channels)], -1)
    return (128 + 100 * waves + draw.uniform(-25, 25, height, width, channels)).astype(np.uint8)


def jpeg(pixels, **options):
    return tf.io.encode_jpeg(pixels, optimize_size=True, **options).numpy()


def png(draw, colour_type, depth, **chunks):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    row_bytes = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type] * depth // 2
    rows = b"".join(b"\0" + draw.rng.bytes(row_bytes) for _ in range(3))
    header = struct.pack(">IIBBBBB", 4, 3, depth, colour_type, 0, 0, 0)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(name.encode(), data) for name, data in chunks.items())


def gif(draw, *boxes):
    """Frames of four colours, of which one is transparent. Each code follows a reset, so none is compressed."""
    file = b"GIF89a" + struct.pack("<HHBBB", 5, 4, 0x81, 0, 0) + draw.rng.bytes(12)
    for left, top, width, height in boxes:
        codes = b"".join(bytes([0x80, index]) for index in draw.integers(0, 4, width * height)) + b"\x81"
        file += b"\x21\xf9\x04\x01\0\0\x02\0" + struct.pack("<BHHHHB", 0x2C, left, top, width, height, 0)
        file += bytes([7, len(codes)]) + codes + b"\0"
    return file + b";"


def bmp(draw, bits, height=2, width=3):
    rows = draw.rng.bytes(-(-3 * bits // 32) * 4 * abs(height))
    return b"BM" + struct.pack("<IIIIiiHH", 0, 0, 54, 40, width, height, 1, bits) + bytes(24) + rows


def decode(op_name, file, **arguments):
    return op(op_name, contents=strings(file), **arguments)


def jpegs(draw):
    pixels = photo(draw, 21, 35)
    halved, grey = jpeg(pixels), jpeg(pixels[..., :1])
    progressive = jpeg(pixels, progressive=True, quality=60)
    cmyk = (FIXTURES / "cmyk.jpg").read_bytes()
    for file in (halved, grey, progressive, jpeg(pixels, chroma_downsampling=False, quality=40)):
        for channels in (0, 1, 3):
            yield decode("DecodeJpeg", file, channels=channels)
        yield decode("DecodeJpeg", file, dct_method="INTEGER_ACCURATE")
        yield decode("DecodeJpeg", file, fancy_upscaling=False)
        for window in ([3, 18, 9, 11], [17, 0, 4, 17]):
            yield decode("DecodeAndCropJpeg", file, crop_window=i32(window))
    for ratio in (2, 4, 8):
        yield decode("DecodeJpeg", halved, ratio=ratio)
    yield decode("DecodeAndCropJpeg", halved, crop_window=i32([1, 9, 5, 6]), ratio=2)
    yield decode("DecodeJpeg", cmyk)
    yield decode("DecodeJpeg", halved + b"trailing bytes")
    yield decode("DecodeJpeg", halved[:-150] + b"\xff\xd9")
    for file in (grey, cmyk):
        yield decode("ExtractJpegShape", file, output_type=tf.int64)

    yield refused(decode("DecodeJpeg", halved[:-150]))
    yield refused(decode("DecodeJpeg", halved[:60]))
    yield refused(decode("DecodeJpeg", halved, channels=4))
    yield refused(decode("DecodeJpeg", halved, ratio=3))
    yield refused(decode("DecodeJpeg", halved, dct_method="FLOAT"))
    yield refused(decode("DecodeJpeg", [halved]))
    yield refused(decode("DecodeJpeg", cmyk, channels=1))
    yield refused(decode("DecodeJpeg", grey.replace(struct.pack(">HH", 21, 35), b"\xf0\0\xf0\0", 1)))
    yield refused(decode("ExtractJpegShape", b"not a picture"))
    for window in ([0, 0, 22, 1], [-1, 0, 2, 2], [0, 0, 0, 3], [0, 0, 1]):
        yield refused(decode("DecodeAndCropJpeg", halved, crop_window=i32(window)))


def pngs(draw):
    palette = draw.rng.bytes(48)
    for file in (
        *(png(draw, colour_type, depth) for colour_type in (0, 2, 4, 6) for depth in (8, 16)),
        png(draw, 0, 2),
        png(draw, 2, 8, sRGB=b"\0"),
        png(draw, 2, 8, gAMA=struct.pack(">I", 60000)),
        png(draw, 0, 4, tRNS=b"\0\3"),
        png(draw, 3, 4, PLTE=palette),
        png(draw, 3, 4, PLTE=palette, tRNS=bytes(range(0, 250, 25))),
    ):
        forms = [(channels, dtype) for channels in (0, 1, 3, 4) for dtype in (tf.uint8, tf.uint16)]
        yield graph(
            "DecodePng", lambda x, forms=forms: [tf.io.decode_png(x, *form) for form in forms], strings(file)
        )
    yield refused(decode("DecodePng", png(draw, 2, 8)[:-20]))
    yield refused(decode("DecodePng", png(draw, 2, 8), channels=2))
    yield refused(
        decode("DecodePng", png(draw, 2, 8, IHDR=struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0)))
    )


def other_formats(draw):
    still, animated = gif(draw, (0, 0, 5, 4)), gif(draw, (1, 0, 3, 3), (0, 0, 5, 4), (2, 1, 3, 2))
    webps = [(FIXTURES / f"{name}.webp").read_bytes() for name in ("lossy", "alpha", "animated")]
    small_jpeg, small_png = jpeg(photo(draw, 4, 5)), png(draw, 6, 8)
    for bits in (8, 24, 32):
        for channels, height in ((0, 2), (3, -2), (4, 1)):
            yield decode("DecodeBmp", bmp(draw, bits, height), channels=channels)
    for file in (small_jpeg, small_png, still, animated, bmp(draw, 24)):
        for dtype in (tf.uint8, tf.uint16, tf.float32):
            yield decode("DecodeImage", file, dtype=dtype, expand_animations=dtype != tf.uint16)
    for file in (small_jpeg, small_png, still):
        for op_name in ("DecodeJpeg", "DecodePng", "DecodeGif"):
            yield decode(op_name, file)
    yield decode("DecodeGif", animated[:-1])
    for file in webps:
        yield decode("DecodeWebP", file)
    yield decode("DecodeImage", webps[0], expand_animations=False)

    for file in (b"", b"plain text", animated, bmp(draw, 24)):
        yield refused(decode("DecodePng", file))
    for file in (small_png, bmp(draw, 16), bmp(draw, 24)[:-1], bmp(draw, 24, width=-3), b"BM"):
        yield refused(decode("DecodeBmp", file))
    yield refused(decode("DecodeImage", still, channels=4))
    yield refused(decode("DecodeGif", still[:20]))
    yield refused(decode("DecodeWebP", webps[0], channels=4))
    yield refused(decode("DecodeWebP", webps[0][:40]))


def encoders(draw):
    pixels = photo(draw, 19, 21)
    for options in (
        {},
        {"quality": 0},
        {"quality": 60, "chroma_downsampling": False, "optimize_size": True},
        {"progressive": True, "density_unit": "cm", "x_density": 7},
        {"format": "rgb", "xmp_metadata": "<x/>"},
    ):
        yield op("EncodeJpeg", image=pixels, **options)
    yield op("EncodeJpeg", image=pixels[..., :1])
    yield op("EncodeJpegVariableQuality", images=pixels, quality=i32(33))
    for channels, dtype in ((1, np.uint8), (2, np.uint16), (3, np.uint16), (4, np.uint8)):
        images = draw.integers(0, np.iinfo(dtype).max, 2, 3, 4, channels, dtype=dtype)
        yield graph(
            "EncodePng", lambda x: tf.io.decode_png(tf.raw_ops.EncodePng(image=x)[1], 0, x.dtype), images
        )
    yield refused(op("EncodeJpeg", image=pixels[..., :2]))
    yield refused(op("EncodeJpeg", image=pixels, format="grayscale"))
    yield refused(op("EncodeJpegVariableQuality", images=pixels, quality=i32(101)))
    yield refused(op("EncodePng", image=pixels[0]))
    yield refused(op("EncodePng", image=pixels, compression=10))


def harsh_jpegs(draw):
    """Black and white noise overflows the 16 bits of the fast DCT."""
    pixels = 255 * draw.integers(0, 2, 24, 40, 3, dtype=np.uint8)
    pixels[:, ::2] = 255 * (np.arange(24) // 3 % 2)[:, None, None]
    for progressive in (False, True):
        for quality in (3, 30, 100):
            yield decode("DecodeJpeg", jpeg(pixels, quality=quality, progressive=progressive))


def cases(draw):
    for group in (jpegs, pngs, other_formats, encoders, harsh_jpegs):
        yield from group(draw)
