"""The rows of `sweep.py ops`. Each is a function of tensors, and the arrays that it is fed."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from zoo import data

Rows = dict[str, tuple[Any, ...]]
RNG = np.random.default_rng(0)
raw = tf.raw_ops


def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.asarray(RNG.uniform(0.1, 0.9, shape), dtype)


def below(end: int, *shape: int, dtype: Any = np.int32) -> np.ndarray:
    return np.asarray(RNG.integers(end, size=shape), dtype)


def named(module: Any, names: str, suffix: str, *arrays: np.ndarray, **attributes: Any) -> Rows:
    return {
        f"{name} {suffix}": (partial(getattr(module, name), **attributes), *arrays) for name in names.split()
    }


def elementwise(n: int, m: int) -> Rows:
    x, i, flags = floats(n, m), below(1000, n, m) + 1, floats(n, m) < 0.5
    unary = "exp log tanh sigmoid sqrt rsqrt erf sin cos tan atan asin sinh log1p expm1 softplus round sign lgamma digamma erfc"
    rows = named(tf.math, unary, "f32", x) | named(tf.nn, "relu elu selu gelu silu softsign", "f32", x)
    rows |= named(tf.math, "divide pow atan2 floormod squared_difference less xlogy igamma", "f32", x, x + 1)
    for dtype in (np.float64, np.float16):
        y, kind = x.astype(dtype), np.dtype(dtype).name
        rows |= named(tf.math, "exp log tanh sigmoid sqrt sin", kind, y) | named(
            tf.math, "add divide maximum", kind, y, y + 1
        )
    for integer in (np.int32, np.int64, np.uint8):
        j = (i % 100 + 1).astype(integer)
        rows |= named(
            tf.math, "add multiply floordiv floormod maximum equal", np.dtype(integer).name, j, j[::-1].copy()
        )
    z = (x + 1j * x[::-1]).astype(np.complex64)
    rows |= named(tf.math, "abs exp angle", "complex", z) | named(
        tf.math, "multiply divide", "complex", z, z + 1
    )
    rows |= named(tf.bitwise, "bitwise_and left_shift", "int32", i, i % 8) | named(
        tf.math, "logical_and", "bool", flags, ~flags
    )
    for a, b in [
        ((n, m), ()),
        ((n, m), (m,)),
        ((n, m), (n, 1)),
        ((n, 1), (1, m)),
        ((n * m // 4, 3), (3,)),
        ((n * m // 4, 3), (n * m // 4, 1)),
        ((n, m // 8, 8), (n, 1, 8)),
    ]:
        rows[f"add {list(a)} {list(b)}"] = (tf.add, floats(*a), floats(*b))
    for source, target in [
        (x, tf.int32),
        (x, tf.float16),
        (x, tf.float64),
        (i, tf.float32),
        (i.astype(np.int64), tf.float32),
        (i.astype(np.uint8), tf.float32),
        (flags, tf.float32),
        (i, tf.int64),
    ]:
        rows[f"cast {source.dtype} {target.name}"] = (partial(tf.cast, dtype=target), source)
    return rows | {
        "select": (tf.where, flags, x, x + 1),
        "add_n": (lambda *all: tf.add_n(all), x, x + 1, x + 2),
        "check_numerics": (partial(tf.debugging.check_numerics, message=""), x),
        "bucketize": (lambda x: raw.Bucketize(input=x, boundaries=list(np.linspace(0, 1, 20))), x),
        "fake_quant": (partial(tf.quantization.fake_quant_with_min_max_args, min=0, max=1), x),
        "quantize": (lambda x: tf.quantization.dequantize(*tf.quantization.quantize(x, 0, 1, tf.quint8)), x),
    }


def reductions(n: int, m: int) -> Rows:
    x, rows = floats(n, m), Rows()
    for axis in (0, 1, None):
        rows |= named(
            tf, "reduce_sum reduce_max reduce_mean reduce_logsumexp", f"f32 axis {axis}", x, axis=axis
        )
        rows |= named(tf, "reduce_any", f"axis {axis}", x > 1, axis=axis)
        for dtype in (np.float64, np.int32, np.int64):
            rows |= named(
                tf,
                "reduce_sum reduce_min",
                f"{np.dtype(dtype)} axis {axis}",
                (x * 99).astype(dtype),
                axis=axis,
            )
    for axis in (0, 1):
        rows |= named(tf, "argmax cumsum", f"axis {axis}", x, axis=axis) | named(
            tf.nn, "softmax", f"axis {axis}", x, axis=axis
        )
        rows |= named(tf, "reduce_sum reduce_max argmax", f"narrow axis {axis}", x.reshape(-1, 4), axis=axis)
    ids, classes = below(n, n), below(m, n)
    return (
        rows
        | named(tf.math, "segment_sum segment_max", "sorted", x, np.sort(ids))
        | {
            "reduce_sum middle": (partial(tf.reduce_sum, axis=1), x.reshape(n, -1, 8)),
            "reduce_sum outer": (partial(tf.reduce_sum, axis=[0, 2]), x.reshape(n, -1, 8)),
            "log_softmax": (tf.nn.log_softmax, x),
            "moments": (partial(tf.nn.moments, axes=[1]), x),
            "cross_entropy": (tf.nn.sparse_softmax_cross_entropy_with_logits, classes, x),
            "unsorted_segment_sum": (partial(tf.math.unsorted_segment_sum, num_segments=n), x, ids),
            "sparse_segment_mean": (tf.sparse.segment_mean, x, ids, np.sort(ids)),
            "bincount": (tf.math.bincount, below(m, n * m)),
            "histogram": (partial(tf.histogram_fixed_width, value_range=[0.0, 1.0]), x),
            "top_k": (partial(tf.math.top_k, k=5), x),
            "top_k flat": (partial(tf.math.top_k, k=10), x.ravel()),
            "sort": (tf.sort, x),
            "in_top_k": (partial(tf.math.in_top_k, k=3), classes, x),
            "unique": (tf.unique, below(n * 8, n * m // 4, dtype=np.int64)),
            "searchsorted": (tf.searchsorted, np.sort(x), x),
            "where": (tf.where, x < 0.5),
        }
    )


def movement(n: int, m: int) -> Rows:
    x, ids, rows = floats(n, m), below(n, n), Rows()
    for axis in (0, 1):
        rows |= {
            f"concat axis {axis}": (lambda a, b, axis=axis: tf.concat([a, b], axis), x, x + 1),
            f"split axis {axis}": (partial(tf.split, num_or_size_splits=4, axis=axis), x),
            f"reverse axis {axis}": (partial(tf.reverse, axis=[axis]), x),
            f"roll axis {axis}": (partial(tf.roll, shift=3, axis=axis), x),
            f"gather axis {axis}": (partial(tf.gather, axis=axis), x, below(x.shape[axis], x.shape[axis])),
        }
    for shape, order in [
        ((n, m), (1, 0)),
        ((n, -1, 8), (1, 0, 2)),
        ((n, -1, 8), (0, 2, 1)),
        ((2, n // 2, -1, 4), (0, 3, 1, 2)),
        ((2, 4, n // 2, -1), (0, 2, 3, 1)),
    ]:
        for dtype in (np.float32, np.uint8, np.int64):
            rows[f"transpose {order} {np.dtype(dtype)}"] = (
                partial(tf.transpose, perm=order),
                (x * 99).astype(dtype).reshape(shape),
            )
    pairs, image = np.stack([below(n, n * m // 8), below(m, n * m // 8)], 1), x.reshape(2, n // 2, -1, 4)
    return rows | {
        "stack last": (lambda a, b: tf.stack([a, b], -1), x, x + 1),
        "unstack last": (partial(tf.unstack, axis=-1), image),
        "slice": (lambda x: x[1:, 2:-2], x),
        "strided_slice": (lambda x: x[:, ::2], x),
        "reverse channels": (lambda x: x[..., ::-1], image),
        "pad": (partial(tf.pad, paddings=[[1, 1], [2, 2]]), x),
        "mirror_pad": (partial(tf.pad, paddings=[[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT"), image),
        "tile": (partial(tf.tile, multiples=[2, 2]), x),
        "tile last": (lambda x: tf.tile(x[..., None], [1, 1, 3]), x),
        "broadcast_to": (partial(tf.broadcast_to, shape=[n, m]), x[0]),
        "gather scalars": (tf.gather, x.ravel(), below(n * m, n * m // 4)),
        "gather batched": (partial(tf.gather, batch_dims=1), x, below(m, n, m // 4)),
        "gather_nd": (tf.gather_nd, x, pairs),
        "scatter_nd": (partial(tf.scatter_nd, shape=[n, m]), pairs, floats(len(pairs))),
        "tensor_scatter_add": (tf.tensor_scatter_nd_add, x, ids[:, None], x),
        "one_hot": (partial(tf.one_hot, depth=m), below(m, n)),
        "boolean_mask": (tf.boolean_mask, x, ids % 2 == 0),
        "dynamic_partition": (partial(tf.dynamic_partition, num_partitions=3), x, ids % 3),
        "dynamic_stitch": (lambda i, x: tf.dynamic_stitch([i], [x]), RNG.permutation(n).astype(np.int32), x),
        "reverse_sequence": (partial(tf.reverse_sequence, seq_axis=1, batch_axis=0), x, below(m, n)),
        "band_part": (partial(tf.linalg.band_part, num_lower=-1, num_upper=0), x),
        "set_diag": (tf.linalg.set_diag, x, floats(min(n, m))),
        "range": (tf.range, np.array(n * m, np.int32)),
        "fill": (partial(tf.fill, [n, m]), floats()),
        "space_to_depth": (partial(tf.nn.space_to_depth, block_size=2), image),
        "depth_to_space": (partial(tf.nn.depth_to_space, block_size=2), image),
        "map_fn": (partial(tf.map_fn, tf.reduce_sum), x),
        "scan": (partial(tf.scan, tf.add), x),
    }


def algebra(n: int, m: int) -> Rows:
    k = min(m, 128)
    x, square, rows = floats(n, m), floats(4, k, k), Rows()
    for dtype in (np.float32, np.float64, np.float16, np.int32, np.complex64):
        a, b = ((floats(*shape) * 4).astype(dtype) for shape in ((k * 2, m), (m, k)))
        rows[f"matmul {np.dtype(dtype)}"] = (tf.matmul, a, b)
    definite = square @ square.transpose(0, 2, 1) + k * np.eye(k, dtype=np.float32)
    rows |= named(tf.linalg, "inv cholesky slogdet eigvalsh", "f32", definite) | named(
        tf.linalg, "solve triangular_solve", "f32", definite, square
    )
    rows |= named(tf.signal, "fft fft2d", "c64", (x - 0.5).astype(np.complex64)) | named(
        tf.signal, "rfft dct", "f32", x - 0.5
    )
    return rows | {
        "matmul transposed": (partial(tf.matmul, transpose_a=True), x, x + 1),
        "matmul batched": (partial(tf.matmul, transpose_b=True), square, square + 1),
        "matmul tiny batches": (tf.matmul, x.reshape(-1, 4, 4), x.reshape(-1, 4, 4) + 1),
        "matvec": (tf.linalg.matvec, x, x[0]),
        "einsum": (partial(tf.einsum, "bij,bkj->bki"), square, square + 1),
        "svd": (partial(tf.linalg.svd, compute_uv=False), definite),
        "qr": (lambda x: tf.abs(tf.linalg.qr(x).r), definite),
        "stft": (partial(tf.signal.stft, frame_length=m, frame_step=m // 2), x.ravel() - 0.5),
        "mfcc": (
            lambda x: raw.Mfcc(
                spectrogram=raw.AudioSpectrogram(input=x, window_size=512, stride=256), sample_rate=16000
            ),
            floats(max(n * 16, 1024), 1),
        ),
        "random uniform": (partial(tf.random.stateless_uniform, [n, m]), below(9, 2)),
        "random normal": (partial(tf.random.stateless_normal, [n, m]), below(9, 2)),
        "random truncated": (partial(tf.random.stateless_truncated_normal, [n, m]), below(9, 2)),
        # TensorFlow's samples depend on its threads, so they cannot be compared.
        "random categorical": (
            lambda x, seed: tf.random.stateless_categorical(x, 2, seed) >= 0,
            x,
            below(9, 2),
        ),
        "ctc_greedy": (tf.nn.ctc_greedy_decoder, x.reshape(n, -1, 16), np.full(m // 16, n, np.int32)),
    }


def images(batch: int, side: int, depth: int) -> Rows:
    x, rgb, w = (
        floats(batch, side, side, depth),
        floats(batch, side * 2, side * 2, 3),
        floats(3, 3, depth, depth),
    )
    corners, same = floats(side * 16, 2), {"strides": 1, "padding": "SAME"}
    boxes, pixels = np.hstack([corners, corners + 0.1]), (floats(side * 4, side * 4, 3) * 99).astype(np.uint8)
    rows = {
        f"resize {method}": (partial(tf.image.resize, size=[side * 3 - 1] * 2, method=method), rgb)
        for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3")
    }
    rows |= named(tf.nn, "max_pool2d avg_pool2d", "3x3", x, ksize=3, strides=2, padding="SAME")
    volume = x.reshape(1, -1, side // 2, side // 2, depth)
    return (
        rows
        | named(tf.image, "rgb_to_hsv rgb_to_grayscale per_image_standardization", "f32", rgb)
        | {
            "conv2d constant": (partial(tf.nn.conv2d, filters=w, **same), x),
            "conv2d fed": (partial(tf.nn.conv2d, **same), x, w),
            "conv2d float64": (partial(tf.nn.conv2d, filters=w.astype(float), **same), x.astype(float)),
            "conv2d dilated": (partial(tf.nn.conv2d, filters=w, dilations=2, **same), x),
            "conv2d_transpose": (
                partial(
                    tf.nn.conv2d_transpose,
                    filters=w,
                    output_shape=[batch, side * 2, side * 2, depth],
                    strides=2,
                ),
                x,
            ),
            "conv2d filter gradient": (
                lambda x, y: raw.Conv2DBackpropFilter(
                    input=x, filter_sizes=w.shape, out_backprop=y, strides=[1] * 4, padding="SAME"
                ),
                x,
                x + 1,
            ),
            "conv3d": (
                partial(tf.nn.conv3d, filters=np.stack([w] * 3), strides=[1] * 5, padding="SAME"),
                volume,
            ),
            "depthwise": (
                partial(tf.nn.depthwise_conv2d, filter=w[..., :1], strides=[1] * 4, padding="SAME"),
                x,
            ),
            "max_pool3d": (partial(tf.nn.max_pool3d, ksize=2, strides=2, padding="VALID"), volume),
            "max_pool_with_argmax": (
                partial(tf.nn.max_pool_with_argmax, ksize=2, strides=2, padding="SAME"),
                x,
            ),
            "dilation2d": (lambda x: tf.nn.dilation2d(x, w[..., 0], [1] * 4, "SAME", "NHWC", [1] * 4), x),
            "batch_norm training": (
                lambda x: tf.compat.v1.nn.fused_batch_norm(x, w[0, 0, 0], w[0, 0, 1] + 9),
                x,
            ),
            "lrn": (tf.nn.local_response_normalization, x),
            "extract_patches": (
                lambda x: tf.image.extract_patches(x, [1, 3, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"),
                x,
            ),
            "crop_and_resize": (
                lambda x, boxes: tf.image.crop_and_resize(x, boxes, [0] * side, [14, 14]),
                x,
                boxes[:side],
            ),
            "non_max_suppression": (
                partial(tf.image.non_max_suppression, max_output_size=100),
                boxes,
                floats(len(boxes)),
            ),
            "adjust_hue": (partial(tf.image.adjust_hue, delta=0.1), rgb),
            "adjust_contrast": (partial(tf.image.adjust_contrast, contrast_factor=0.5), rgb),
            "decode_jpeg": (tf.io.decode_jpeg, np.array(tf.io.encode_jpeg(pixels).numpy(), object)),
            "decode_png": (tf.io.decode_png, np.array(tf.io.encode_png(pixels).numpy(), object)),
            "encode_jpeg": (tf.io.encode_jpeg, pixels),
        }
    )


def text(count: int) -> Rows:
    words, ids = (
        data.strings(f"Word{i}".encode() for i in below(count, count)),
        below(1000, count, dtype=np.int64),
    )
    lines = data.strings(b" ".join(RNG.choice(words, 8)) for _ in range(count // 4))
    examples = data.strings(data.example({"x": floats(4), "words": ["a", "bc"]}) for _ in lines)
    features = {"x": tf.io.FixedLenFeature([4], tf.float32), "words": tf.io.VarLenFeature(tf.string)}
    indices = np.stack(np.divmod(np.arange(count * 4), 8), 1) * [1, 3]
    splits, values = np.sort(np.r_[0, below(count, count // 4), count]).astype(np.int64), floats(len(indices))
    sparse = partial(tf.SparseTensor, dense_shape=[count // 2, 24])
    ragged = partial(tf.RaggedTensor.from_row_splits, validate=False)
    return named(tf.strings, "lower strip length split bytes_split", "lines", lines) | {
        "hash_bucket_fast": (partial(tf.strings.to_hash_bucket_fast, num_buckets=1000), words),
        "hash_bucket": (partial(tf.strings.to_hash_bucket, num_buckets=1000), words),
        "regex_replace": (partial(tf.strings.regex_replace, pattern="[0-4]+", rewrite="_"), lines),
        "regex_full_match": (partial(tf.strings.regex_full_match, pattern=r"\w+1"), words),
        "substr": (partial(tf.strings.substr, pos=1, len=3), words),
        "join": (lambda a: tf.strings.join([a, a], "-"), words),
        "reduce_join": (partial(tf.strings.reduce_join, axis=1), words.reshape(-1, 4)),
        "ngrams": (partial(tf.strings.ngrams, ngram_width=2), words.reshape(-1, 4)),
        "unicode_decode": (partial(tf.strings.unicode_decode, input_encoding="UTF-8"), lines),
        "as_string int": (tf.strings.as_string, ids),
        "as_string float": (tf.strings.as_string, floats(count)),
        "to_number": (tf.strings.to_number, floats(count).astype(bytes).astype(object)),
        "base64": (lambda x: tf.io.decode_base64(tf.io.encode_base64(x)), lines),
        "unique strings": (tf.unique, words),
        "equal strings": (partial(tf.equal, y="Word1"), words),
        "decode_csv": (partial(tf.io.decode_csv, record_defaults=[""] * 8, field_delim=" "), lines),
        "parse_example": (partial(tf.io.parse_example, features=features), examples),
        "sparse to_dense": (lambda i, v: tf.sparse.to_dense(sparse(i, v)), indices, values),
        "sparse reorder": (lambda i, v: tf.sparse.reorder(sparse(i, v)), RNG.permutation(indices), values),
        "sparse reshape": (lambda i, v: tf.sparse.reshape(sparse(i, v), [-1, 12]), indices, values),
        "sparse fill_empty_rows": (
            lambda i, v: tf.sparse.fill_empty_rows(sparse(i, v), 0),
            indices[8:],
            values[8:],
        ),
        "sparse reduce_sum": (lambda i, v: tf.sparse.reduce_sum(sparse(i, v), 1), indices, values),
        "sparse add": (lambda i, v: tf.sparse.add(sparse(i, v), sparse(i + [0, 1], v)), indices, values),
        "sparse concat": (lambda i, v: tf.sparse.concat(1, [sparse(i, v)] * 2), indices, values),
        "sparse matmul": (
            lambda i, v, x: tf.sparse.sparse_dense_matmul(sparse(i, v), x),
            indices,
            values,
            floats(24, 32),
        ),
        "sparse cross_hashed": (lambda a: tf.sparse.cross_hashed([a, a], 1000), words.reshape(-1, 2)),
        "sets intersection": (lambda a: tf.sets.intersection(a, a[::-1]), ids.reshape(-1, 8) % 20),
        "ragged to_tensor": (lambda v, s: ragged(v, s).to_tensor(), ids, splits),
        "ragged gather": (lambda v, s, i: tf.gather(ragged(v, s), i), ids, splits, below(count // 4, count)),
        "ragged range": (tf.ragged.range, ids % 8),
    }


def rows(is_large: bool) -> Rows:
    sizes = (1024, 512) if is_large else (4, 16)
    dense = elementwise(*sizes) | reductions(*sizes) | movement(*sizes) | algebra(*sizes)
    return dense | (images(4, 64, 32) | text(8000) if is_large else images(1, 8, 8) | text(8))
