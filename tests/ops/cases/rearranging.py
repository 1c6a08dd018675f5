"""Diagonals, rotations, reversals and positions."""

import numpy as np
from kit import f32, i32, i64, op, refused


def diagonals(draw):
    x, pad = draw(2, 4, 5), f32(9)
    for align in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        band = {"k": i32([-2, 3]), "align": align}
        yield op("MatrixDiagPartV3", input=x, padding_value=pad, **band)
        yield op("MatrixSetDiagV3", input=x, diagonal=draw(2, 6, 4), **band)
        yield op(
            "MatrixDiagV3", diagonal=draw(6, 3), num_rows=i32(-1), num_cols=i32(5), padding_value=pad, **band
        )
    for k, stored in ((1, (2, 4)), ([-3, -2], (2, 2, 2)), ([2, 4], (2, 3, 3))):
        yield op("MatrixDiagPartV2", input=x, k=i32(k), padding_value=pad)
        yield op("MatrixSetDiagV2", input=x, diagonal=draw(*stored), k=i32(k))
        free = {"num_rows": i32(-1), "num_cols": i32(-1), "padding_value": pad}
        yield op("MatrixDiagV2", diagonal=draw(*stored), k=i32(k), **free)
    for dtype in (np.bool_, np.complex128):
        yield op("MatrixDiag", diagonal=draw(2, 3, dtype=dtype))
        yield op("MatrixDiagPart", input=draw(4, 2, dtype=dtype))
        yield op("MatrixSetDiag", input=draw(2, 3, dtype=dtype), diagonal=draw(2, dtype=dtype))
    yield op("MatrixDiagPart", input=draw(2, 0, 3))
    yield op("Diag", diagonal=draw(2, 3))
    yield op("DiagPart", input=draw(2, 3, 2, 3, dtype=np.int64))
    for lower, upper in ((0, -1), (-1, 0), (1, 2), (4, 0), (0, 0)):
        yield op("MatrixBandPart", input=x, num_lower=i64(lower), num_upper=i64(upper))
    yield op("MatrixBandPart", input=draw(6, 2, dtype=np.int8), num_lower=i32(1), num_upper=i32(1))

    for k in (5, -4, [2, 1], [0, 1, 2], [], [[0]]):
        yield refused(op("MatrixDiagPartV3", input=x, k=i32(k), padding_value=pad))
    yield refused(op("MatrixDiagPart", input=draw(3)))
    yield refused(op("MatrixSetDiag", input=x, diagonal=draw(2, 5)))
    yield refused(op("MatrixDiag", diagonal=pad))
    for k, rows, columns in ((0, 2, -1), (0, 4, 4), (1, 3, 3), ([0, 2], -1, -1), (0, [3], 3), (0, -2, 3)):
        sizes = {"num_rows": i32(rows), "num_cols": i32(columns)}
        yield refused(op("MatrixDiagV3", diagonal=draw(2, 3), k=i32(k), padding_value=pad, **sizes))
    yield refused(op("Diag", diagonal=pad))
    yield refused(op("DiagPart", input=draw(2, 3)))
    yield refused(op("DiagPart", input=draw(2, 2, 2)))
    for matrix, lower, upper in ((x, 5, 0), (x, 0, 6), (x, [1], 0), (x[0, 0], 0, 0)):
        yield refused(op("MatrixBandPart", input=matrix, num_lower=i64(lower), num_upper=i64(upper)))


def reorderings(draw):
    x, words = draw(3, 4, 5), draw(3, 4, dtype=object)
    yield op("Roll", input=x, shift=i32([1, -7, 2]), axis=i64([0, -1, 0]))
    yield op("Roll", input=words, shift=i64([2, 1]), axis=i32([0, 1]))
    yield op("Roll", input=draw(0, 3), shift=i32(1), axis=i32(1))
    for shift, axis in ((1, 3), ([1, 2], [0]), ([[1]], [[0]])):
        yield refused(op("Roll", input=x, shift=i32(shift), axis=i32(axis)))
    yield refused(op("Roll", input=f32(1), shift=i32(1), axis=i32(0)))
    yield op("Reverse", tensor=x, dims=np.array([True, False, True]))
    yield refused(op("Reverse", tensor=x, dims=np.array([True])))
    yield op("ReverseSequence", input=x, seq_lengths=i64([4, 0, 2]), seq_dim=1)
    yield op("ReverseSequence", input=words, seq_lengths=i32([3, 1, 2, 0]), seq_dim=0, batch_dim=1)
    for lengths, axis in (([5, 0, 0], 1), ([-1, 0, 0], 1), ([1, 1], 1), ([1, 1, 1], 0), ([1, 1, 1], 3)):
        yield refused(op("ReverseSequence", input=x, seq_lengths=i64(lengths), seq_dim=axis))

    margins = i32([[1, 0], [1, 1]])
    yield op("SpaceToBatch", input=draw(1, 3, 4, 2), paddings=margins, block_size=2)
    yield op("BatchToSpace", input=draw(4, 2, 3, 2), crops=margins, block_size=2)
    yield refused(op("SpaceToBatch", input=x, paddings=margins, block_size=2))
    yield refused(op("BatchToSpace", input=draw(3, 2, 3, 2), crops=margins, block_size=2))
    yield op("Empty", shape=i32([2, 3]), dtype=np.int64, init=True)
    yield refused(op("Empty", shape=i32([2, -3]), dtype=np.int64))
    for name in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):
        yield op(name, x=draw(4, 2, dtype=np.int32), i=i32([1, -1, 5]), v=draw(3, 2, dtype=np.int32))
        yield refused(op(name, x=draw(4, 2), i=i32([1]), v=draw(2, 2)))


def positions(draw):
    for count in (1, 2, 7):
        yield op("LinSpace", start=draw(), stop=draw(), num=i32(count))
    yield refused(op("LinSpace", start=draw(), stop=draw(), num=i64(0)))
    yield refused(op("LinSpace", start=draw(1), stop=draw(), num=i64(2)))
    yield op("UnravelIndex", indices=i32([22, 41, 0]), dims=i32([7, 2, 3]))
    yield op("UnravelIndex", indices=i64(5), dims=i64([2, 4]))
    for indices, dims in (
        ([6], [2, 3]),
        ([0], [2, 0]),
        ([0], [-2, -3]),
        ([], [2]),
        ([0], [1 << 20, 1 << 20]),
    ):
        yield refused(op("UnravelIndex", indices=i32(indices), dims=i32(dims)))
    yield op("DataFormatDimMap", x=i32([[-4, -1], [2, 1]]))
    yield op("DataFormatDimMap", x=i64([4, -2, 1]), src_format="NDHWC", dst_format="NCDHW")
    yield refused(op("DataFormatDimMap", x=i32(1), src_format="NHWC", dst_format="NHWD"))
    yield op("DataFormatVecPermute", x=i32([7, 4, 9, 3]))
    yield op("DataFormatVecPermute", x=i64([[1, 2], [3, 4]]), dst_format="WNCH")
    yield op("DataFormatVecPermute", x=i32([1, 2, 3]), src_format="NDHWC", dst_format="HWDCN")
    for shape in ((3,), (4, 3), (), (4, 2, 1)):
        yield refused(op("DataFormatVecPermute", x=draw(*shape, dtype=np.int32)))


def cases(draw):
    for group in (diagonals, reorderings, positions):
        yield from group(draw)
