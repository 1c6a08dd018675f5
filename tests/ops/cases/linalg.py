"""Linear algebra. Vectors whose signs are arbitrary are tested through what they multiply to."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, op, refused

TYPES = (np.float32, np.complex128)
SINGULAR = f32([[49, 1], [49, 1]])
UNDEFINED = np.full((3, 3), np.nan, np.float32)
SQUARE_OPS = """Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant Lu SelfAdjointEigV2
MatrixSquareRoot"""


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def dominant(x):
    return x + 2 * x.shape[-1] ** 0.5 * np.eye(x.shape[-1], dtype=x.dtype)


def hard_matrices(draw):
    """Repeated, zero, defective and widely spread eigenvalues, and a cycle that plain shifts never leave."""
    low_rank = draw(5, 2, dtype=np.float64) @ draw(2, 5, dtype=np.float64)
    graded = np.diag(10.0 ** np.arange(-2, 3)) @ draw(5, 5, dtype=np.float64)
    cycle, jordan = np.roll(np.eye(5), 1, 0), np.eye(5) + np.eye(5, k=-1)
    return np.stack([np.eye(5), np.zeros((5, 5)), np.ones((5, 5)), low_rank, graded, cycle, jordan])


def solvers(draw):
    for dtype in TYPES:
        a, b = dominant(draw(2, 3, 3, dtype=dtype)), draw(2, 3, 2, dtype=dtype)
        for flag in (False, True):
            yield op("MatrixInverse", input=a, adjoint=flag)
            yield op("MatrixSolve", matrix=draw(2, 3, 3, dtype=dtype), rhs=b, adjoint=flag)
            for lower in (False, True):
                yield op("MatrixTriangularSolve", matrix=a[:, None], rhs=b, lower=lower, adjoint=flag)
                bands = 3 + draw(2, 4, dtype=dtype)
                yield op("BandedTriangularSolve", matrix=bands[:, :3], rhs=b, lower=lower, adjoint=flag)
            for columns in (2, 5):
                matrix = draw(2, 3, columns, dtype=dtype)
                yield op("MatrixSolveLs", matrix=matrix, rhs=b, l2_regularizer=np.float64(0.5), fast=flag)
        yield op("MatrixDeterminant", input=draw(2, 2, 4, 4, dtype=dtype))
        yield op("LogMatrixDeterminant", input=draw(3, 4, 4, dtype=dtype))
    large = dominant(draw(51, 51))
    yield op("MatrixSolve", matrix=large[::-1], rhs=draw(51, 7))
    yield op("MatrixInverse", input=dominant(draw(70, 2, 2)))
    yield op("MatrixInverse", input=dominant(draw(3, 3, dtype=np.float16)))
    yield op("MatrixTriangularSolve", matrix=f32([[1, 0], [1, 0]]), rhs=f32([[1], [2]]))
    yield op("MatrixSolveLs", matrix=SINGULAR, rhs=draw(2, 1), l2_regularizer=np.float64(0), fast=False)
    yield op("MatrixSolve", matrix=draw(2, 0, 0), rhs=draw(2, 0, 3))
    for name in ("MatrixDeterminant", "LogMatrixDeterminant"):
        yield op(name, input=SINGULAR)
        yield op(name, input=draw(2, 0, 0))


def tridiagonal(draw):
    for dtype in TYPES:
        for n in (1, 2, 6):
            diagonals, rhs = draw(2, 3, n, dtype=dtype), draw(2, n, 2, dtype=dtype)
            yield op("TridiagonalSolve", diagonals=diagonals, rhs=rhs)
        yield op("TridiagonalSolve", diagonals=diagonals, rhs=rhs, partial_pivoting=False)
        yield op("TridiagonalSolve", diagonals=diagonals, rhs=rhs, perturb_singular=True)
        above, main, below = np.split(diagonals, 3, axis=1)
        yield op("TridiagonalMatMul", superdiag=above, maindiag=main, subdiag=below, rhs=rhs)
    for perturb in (False, True):
        yield op("TridiagonalSolve", diagonals=np.ones((3, 2)), rhs=np.eye(2), perturb_singular=perturb)
    for dtype in (np.float32, np.int8, np.float16):
        yield op("Cross", a=draw(2, 2, 3, dtype=dtype), b=draw(2, 2, 3, dtype=dtype))


def gram(x):
    """Is all ones and twos if the columns are orthonormal."""
    return tf.raw_ops.BatchMatMulV2(x=x, y=x, adj_x=True) + 1


def svd_products(x, full):
    s, u, v = tf.raw_ops.Svd(input=x, full_matrices=full)
    k = s.shape[-1]
    product = tf.raw_ops.BatchMatMulV2(x=u[..., :k] * s[..., None, :], y=v[..., :k], adj_y=True)
    return s + 1, product + 1, gram(u), gram(v)


def eigh_products(x):
    e, v = tf.raw_ops.SelfAdjointEigV2(input=x)
    return e + 1, tf.raw_ops.BatchMatMulV2(x=v * e[..., None, :], y=v, adj_y=True) + 1, gram(v)


def eig_products(x):
    """The order of a real matrix's eigenvalues is arbitrary too, so only their sum and product count."""
    e, v = tf.raw_ops.Eig(input=x, Tout=tf.complex128)
    residual = tf.raw_ops.BatchMatMulV2(x=tf.cast(x, e.dtype), y=v) - v * e[..., None, :]
    lengths = tf.raw_ops.EuclideanNorm(input=v, axis=-2)
    return tf.reduce_sum(e, -1) + 1, tf.reduce_prod(e + 2, -1), residual + 1, lengths


def decompositions(draw):
    for dtype in TYPES:
        a = draw(2, 4, 4, dtype=dtype)
        yield op("Cholesky", input=np.tril(dominant(a @ adjoint(a))) + np.triu(a, 1))
        yield op("Lu", input=a, output_idx_type=np.int64)
        yield op("MatrixSquareRoot", input=dominant(a))
        yield graph("SelfAdjointEigV2", eigh_products, a)
        yield graph("SelfAdjointEigV2", lambda x: tf.raw_ops.SelfAdjointEigV2(input=x, compute_v=False).e, a)
        yield graph("Svd", lambda x: tf.raw_ops.Svd(input=x, compute_uv=False).s, a)
        for shape in ((2, 4, 2), (2, 4), (1, 1), (3, 0)):
            for full in (False, True):
                yield op("Qr", input=draw(*shape, dtype=dtype), full_matrices=full)
                yield graph("Svd", lambda x, full=full: svd_products(x, full), draw(*shape, dtype=dtype))
    large, hard = draw(31, 31), hard_matrices(draw)
    yield op("Cholesky", input=dominant(large @ large.T))
    yield op("Lu", input=large)
    yield op("Qr", input=np.triu(draw(3, 3)))
    yield op("Svd", input=UNDEFINED)
    yield graph("Cholesky", lambda x: tf.linalg.cholesky(x)[1], f32([[1, 2], [2, 1]]))
    yield graph("Svd", lambda x: svd_products(x, False), hard)
    yield graph("SelfAdjointEigV2", eigh_products, hard)
    yield graph("Eig", eig_products, hard)
    for n in (1, 2, 9):
        yield graph("Eig", eig_products, draw(n, n, dtype=np.complex128))
        yield op("MatrixLogarithm", input=draw(n, n, dtype=np.complex128))
    complex_matrix = draw(4, 4, dtype=np.complex64)
    yield graph("Eig", lambda x: tf.raw_ops.Eig(input=x, Tout=x.dtype, compute_v=False).e, complex_matrix)
    yield op("MatrixLogarithm", input=np.complex64([[2, 50], [0, 2]]))
    yield op("MatrixSquareRoot", input=f32([[0, -1], [1, 0]]))
    yield op("MatrixSquareRoot", input=f32([[1, 2], [2, 1]]))


def refusals(draw):
    for name in SQUARE_OPS.split():
        yield op(name, input=draw(2, 3))
        yield op(name, input=draw(3))
    for name in ("Qr", "Svd"):
        yield op(name, input=draw(3))
    for name in ("MatrixInverse", "Lu"):
        yield op(name, input=np.stack([dominant(draw(2, 2)), SINGULAR]))
    for name in ("MatrixInverse", "SelfAdjointEigV2"):
        yield op(name, input=UNDEFINED)
    for matrix in (UNDEFINED, draw(2, 3), draw(2)):
        yield op("Eig", input=matrix, Tout=np.complex64)
    yield op("MatrixLogarithm", input=draw(2, 3, dtype=np.complex64))
    mismatches = [((2, 2), (3, 1)), ((2, 2), (2,)), ((2,), (2, 1)), ((2, 2, 2), (3, 2, 1))]
    for left, right in mismatches:
        for name in ("MatrixSolve", "MatrixTriangularSolve", "BandedTriangularSolve"):
            yield op(name, matrix=draw(*left), rhs=draw(*right))
        yield op("MatrixSolveLs", matrix=draw(*left), rhs=draw(*right), l2_regularizer=np.float64(0))
    for name in ("MatrixSolve", "MatrixTriangularSolve"):
        yield op(name, matrix=draw(2, 3), rhs=draw(2, 1))
    for name in ("MatrixSolve", "BandedTriangularSolve"):
        yield op(name, matrix=f32([[0, 1], [0, 1]]), rhs=draw(2, 1))
    yield op("MatrixSolve", matrix=draw(1, 2, 2), rhs=draw(3, 2, 1))
    yield op("BandedTriangularSolve", matrix=draw(2, 2), rhs=draw(2, 0))
    for regularizer in (-1.0, np.nan, [1.0], 0.0):
        yield op(
            "MatrixSolveLs", matrix=f32([[1, 0]] * 2), rhs=draw(2, 1), l2_regularizer=np.array(regularizer)
        )
    for left, right in [((2, 4), (4, 1)), ((3, 4), (3, 1)), ((3, 4), (4,)), ((2, 3, 4), (1, 4, 1))]:
        yield op("TridiagonalSolve", diagonals=draw(*left), rhs=draw(*right))
    yield op(
        "TridiagonalSolve",
        diagonals=draw(3, 2),
        rhs=draw(2, 1),
        partial_pivoting=False,
        perturb_singular=True,
    )
    for name in ("superdiag", "maindiag", "subdiag", "rhs"):
        valid = {"superdiag": draw(1, 3), "maindiag": draw(1, 3), "subdiag": draw(1, 3), "rhs": draw(3, 2)}
        yield op("TridiagonalMatMul", **valid | {name: draw(2, 3)})
    for left, right in [((2,), (2,)), ((), ()), ((2, 3), (3,))]:
        yield op("Cross", a=draw(*left), b=draw(*right))


def cases(draw):
    for group in (solvers, tridiagonal, decompositions):
        yield from group(draw)
    yield from map(refused, refusals(draw))
