"""tenslet.linalg against NumPy, the identities that define each result, and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl
from tenslet import linalg

WIDE = ["float64", "complex128"]
DTYPES = ["float32", "complex64", *WIDE]
SQUARE = [(0, 0), (0, 3, 3), (2, 0, 0), (1, 1), (2, 3, 4, 4), (9, 9), (2, 37, 37), (130, 130)]
OBLONG = [(0, 3), (2, 3, 0), (1, 5), (5, 1), (2, 3, 7), (3, 7, 3), (110, 60), (50, 75)]


def normal(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if "complex" in dtype else 0)
    return values.astype(dtype)


def adjoint(x):
    return np.swapaxes(x, -1, -2).conj()


def wide(x):
    return np.asarray(x).astype(np.result_type(np.asarray(x), np.float64))


def run(function, *arrays, **options):
    result = function(*map(tl.asarray, arrays), **options)
    return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)


def close(actual, expected, like, slack=1.0):
    """Within rounding error of the largest element, for a matrix of the size and dtype of `like`."""
    assert actual.shape == np.shape(expected)
    epsilon = 4 * np.finfo(like.dtype).eps + 8 * slack * max(like.shape[-2:]) * 2.0**-52
    assert np.abs(actual - expected).max(initial=0) <= epsilon * np.abs(expected).max(initial=0)


def check_orthonormal(columns, like):
    gram = adjoint(wide(columns)) @ wide(columns)
    close(gram, np.broadcast_to(np.eye(columns.shape[-1]), gram.shape), like)


def check_qr(x, mode="reduced"):
    q, r = run(linalg.qr, x, mode=mode)
    assert (q.dtype, r.dtype) == (x.dtype, x.dtype)
    assert q.shape[-1] == (x.shape[-2] if mode == "complete" else min(x.shape[-2:]))
    assert_array_equal(r, np.triu(r))
    check_orthonormal(q, x)
    close(wide(q) @ wide(r), x, x)


def check_svd(x, full_matrices=False):
    u, s, vh = run(linalg.svd, x, full_matrices=full_matrices)
    size = min(x.shape[-2:])
    assert (u.dtype, s.dtype, vh.dtype) == (x.dtype, x.real.dtype, x.dtype)
    assert (u.shape[-1], vh.shape[-2]) == (x.shape[-2:] if full_matrices else (size, size))
    check_orthonormal(u, x)
    check_orthonormal(adjoint(vh), x)
    close(wide(u[..., :size]) * s[..., None, :] @ wide(vh[..., :size, :]), x, x)
    assert_array_equal(run(linalg.svdvals, x), s)
    assert np.all(s[..., :-1] >= s[..., 1:])
    if x.size:
        close(s, np.linalg.svd(wide(x), compute_uv=False), x)


def check_eigh(x):
    values, vectors = run(linalg.eigh, x)
    assert (values.dtype, vectors.dtype) == (x.real.dtype, x.dtype)
    check_orthonormal(vectors, x)
    close(wide(vectors) * values[..., None, :] @ adjoint(wide(vectors)), x, x)
    close(values, np.linalg.eigvalsh(wide(x)), x)
    assert_array_equal(run(linalg.eigvalsh, x), values)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SQUARE, ids=str)
def test_square_matrices(shape, dtype):
    x = normal(shape, dtype) / np.float32(max(shape[-1], 1) ** 0.5)
    condition = np.linalg.cond(wide(x)).max() if x.size else 1
    sides = normal((*shape[:-1], 3), dtype, 1)
    assert run(linalg.inv, x).dtype == run(linalg.det, x).dtype == dtype
    close(run(linalg.inv, x), np.linalg.inv(wide(x)), x, condition)
    close(run(linalg.solve, x, sides), np.linalg.solve(wide(x), wide(sides)), x, condition)
    close(run(linalg.det, x), np.linalg.det(wide(x)), x, condition)
    for actual, expected in zip(run(linalg.slogdet, x), np.linalg.slogdet(wide(x)), strict=True):
        close(actual, expected, x, condition)
    check_eigh(x + adjoint(x))
    positive = x @ adjoint(x) + np.eye(shape[-1], dtype=dtype)
    positive = (positive + adjoint(positive)) / 2
    lower = np.linalg.cholesky(wide(positive))
    close(run(linalg.cholesky, positive), lower, x)
    close(run(linalg.cholesky, positive, upper=True), adjoint(lower), x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SQUARE + OBLONG, ids=str)
def test_any_matrices(shape, dtype):
    x = normal(shape, dtype)
    for complete in (False, True):
        check_qr(x, "complete" if complete else "reduced")
        check_svd(x, complete)
    close(run(linalg.pinv, x), np.linalg.pinv(wide(x)), x, np.linalg.cond(wide(x)).max() if x.size else 1)
    assert_array_equal(run(linalg.matrix_rank, x), np.full(shape[:-2], min(shape[-2:])), strict=True)


def test_every_target(each_target):
    x = normal((70, 70), "complex128")
    check_svd(x)
    check_eigh(x + adjoint(x))


def hard_matrices(size, dtype):
    q1, q2 = (np.linalg.qr(normal((size, size), dtype, seed))[0] for seed in (1, 2))
    index = np.arange(size)
    graded = 10.0 ** (-200 * index / size)
    for values in (index < 2, index % 3, index >= 0, 1 + 1e-15 * index, graded):
        yield q1 * values @ q2
        yield q1 * values @ adjoint(q1)
    yield from (np.zeros((size, size)), np.ones((size, size)), np.eye(size, k=1), np.eye(size)[::-1])
    yield from (np.triu(np.ones((size, size))), 1 / (1 + index + index[:, None]), (index + index[:, None]) % 2)
    yield from (np.diag(abs(index - size // 2)) + np.eye(size, k=1), np.diag(index % 2) + np.eye(size, k=1))
    for scales in (graded, graded[::-1]):
        yield from (q1 * scales, q1 * scales[:, None], np.diag(scales) + np.diag(scales[1:], 1))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("size", [2, 5, 21, 64])
def test_repeated_zero_and_graded_values(size, dtype):
    for matrix in hard_matrices(size, dtype):
        x = matrix.astype(dtype)
        check_svd(x)
        check_qr(x)
        check_eigh(x + adjoint(x))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("exponent", [-1000, -600, -100, 100, 600, 1000])
def test_tiny_and_huge_matrices(exponent, dtype):
    base, scale = normal((20, 20), dtype), 2.0**exponent
    x = base * scale
    check_svd(x)
    check_qr(x)
    check_eigh(x + adjoint(x))
    for function in (linalg.inv, linalg.pinv):
        close(run(function, x) * scale, np.linalg.inv(base), x, 100)
    close(run(linalg.solve, x, x[:, 0]), np.eye(20)[0], x, 100)
    sign, logarithm = np.linalg.slogdet(base)
    assert_allclose(run(linalg.slogdet, x), (sign, logarithm + 20 * np.log(scale)), rtol=1e-12)
    positive = base @ adjoint(base)
    close(run(linalg.cholesky, positive * scale) / np.sqrt(scale), np.linalg.cholesky(positive), x, 100)


@pytest.mark.parametrize("dtype", WIDE)
def test_the_ends_of_the_range(dtype):
    turn = np.array([[1, 1], [-1, 1]], dtype)
    assert_allclose(run(linalg.solve, turn * 1.5e308, np.array([1e308, 0])), [1 / 3, 1 / 3], rtol=1e-15)
    assert_allclose(run(linalg.slogdet, turn * 5e-324), (1, np.log(2) + 2 * np.log(5e-324)), rtol=1e-15)
    assert run(linalg.matrix_rank, turn * 1.5e308) == 2
    mixed = np.diag([1e300, 1e300, 1e-300, 1e-300]).astype(dtype)
    assert_allclose(run(linalg.det, mixed), 1, rtol=1e-15)
    assert_allclose(run(linalg.inv, mixed), mixed[::-1, ::-1], rtol=1e-15)
    assert_allclose(abs(run(linalg.qr, turn * [1e300, 1e-300])[1].diagonal()), 2**0.5 * np.array([1e300, 1e-300]))


FUNCTIONS = [linalg.inv, linalg.det, linalg.slogdet, linalg.cholesky, linalg.qr, linalg.eigh, linalg.eigvalsh]
FUNCTIONS += [linalg.svd, linalg.svdvals, linalg.pinv]


def results(function, x):
    result = function(x)
    return result if isinstance(result, tuple) else (result,)


def positive_batch(shape):
    x = normal(shape)
    return x @ adjoint(x) + np.eye(shape[-1])


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(function, bad):
    x = positive_batch((3, 4, 4))
    expected = results(function, tl.asarray(x))
    x[1, 2, 0] = bad
    for actual, clean in zip(results(function, tl.asarray(x)), expected, strict=True):
        assert_array_equal(actual[::2], clean[::2])
        assert_array_equal(np.isnan(np.asarray(actual[1])), np.asarray(clean[1]) != 0)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_views_and_threads_change_no_bit(function):
    previous = tl.num_threads()
    for x in (positive_batch((200, 3, 3)), positive_batch((1, 150, 150))):
        stored = np.repeat(x.transpose(2, 0, 1)[::-1, ::-1], 2, axis=2)
        view = tl.asarray(stored[::-1, ::-1, ::2].transpose(1, 2, 0)).broadcast_to((1, *x.shape))
        try:
            tl.set_num_threads(1)
            expected = results(function, tl.asarray(x))
            tl.set_num_threads(3)
            for actual, plain in zip(results(function, view), expected, strict=True):
                assert_array_equal(actual[0], plain)
        finally:
            tl.set_num_threads(previous)


@pytest.mark.parametrize("function", [*FUNCTIONS, linalg.matrix_norm, lambda x: linalg.solve(x, x[0])])
@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.uint8, tl.bool])
def test_other_dtypes_go_through_float32(function, dtype):
    x = tl.asarray([[5, 0, 0], [0, 7, 1], [0, 1, 3]] if dtype != tl.bool else np.eye(3)).astype(dtype)
    result_dtype = dtype if dtype in (tl.float16, tl.bfloat16) else tl.float32
    for actual, expected in zip(results(function, x), results(function, x.astype(tl.float32)), strict=True):
        assert (actual.dtype, actual.tolist()) == (result_dtype, expected.astype(result_dtype).tolist())


def test_one_triangle_is_read():
    x = positive_batch((50, 50)).astype("complex128")
    damaged = np.where(np.tri(50), x, np.nan) + 1j * np.eye(50)
    for function in (linalg.cholesky, linalg.eigvalsh):
        assert_array_equal(run(function, damaged), run(function, x))
    assert_array_equal(run(linalg.cholesky, damaged.T, upper=True), run(linalg.cholesky, x).T)


def test_solve_broadcasts_and_promotes():
    a, b = normal((2, 1, 3, 3), "float32"), normal((4, 3, 2), "complex128", 1)
    assert_allclose(run(linalg.solve, a, b), np.linalg.solve(wide(a), b), rtol=1e-11)
    assert_allclose(run(linalg.solve, a, b[0, :, 0]), np.linalg.solve(wide(a), b[:1, :, :1])[..., 0], rtol=1e-11)


def test_rank_and_tolerance():
    x = np.linalg.qr(normal((2, 5, 4)))[0] * [1, 1e-2, 1e-4, 0] @ np.linalg.qr(normal((4, 4)))[0]
    assert run(linalg.matrix_rank, x).tolist() == run(linalg.matrix_rank, x.astype("float32")).tolist() == [3, 3]
    rtol = np.array([1e-3, 1e-1])
    assert run(linalg.matrix_rank, x, rtol=tl.asarray(rtol)).tolist() == [2, 1]
    assert run(linalg.matrix_rank, np.diag([1, 1e-60]), rtol=1e-59) == 1
    assert_allclose(run(linalg.pinv, x, rtol=tl.asarray(rtol)), np.linalg.pinv(x, rtol), atol=1e-10)
    assert_allclose(run(linalg.pinv, x), np.linalg.pinv(x, 1e-10), atol=1e-6)
    assert_array_equal(run(linalg.pinv, np.zeros((2, 3))), np.zeros((3, 2)))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf, None])
def test_matrix_norm(order, dtype):
    x = normal((2, 3, 5), dtype)
    for keepdims in (False, True):
        actual = run(linalg.matrix_norm, x, ord=order, keepdims=keepdims)
        assert actual.dtype == x.real.dtype
        close(actual, np.linalg.norm(wide(x), order, (-2, -1), keepdims), x)


@pytest.mark.parametrize("dtype", ["int32", "complex128"])
def test_composed_functions(dtype):
    x, y = (
        (3 * normal(shape, "complex128" if "complex" in dtype else "float64")).astype(dtype)
        for shape in [(2, 3, 3), (3, 1)]
    )
    for offset in (-5, -1, 0, 2):
        assert_array_equal(run(linalg.diagonal, x, offset=offset), x.diagonal(offset, -2, -1), strict=True)
        assert_allclose(run(linalg.trace, x, offset=offset), x.trace(offset, -2, -1))
    assert run(linalg.trace, x, dtype=tl.complex64).dtype == "complex64"
    assert_allclose(run(linalg.outer, x[0, 0, :2], y[:, 0]), np.outer(x[0, 0, :2], y))
    assert_allclose(run(linalg.cross, x, y, axis=-2), np.cross(x, y, axis=-2), atol=1e-14)
    for n in (0, 1, 2, 5, 6):
        assert_allclose(run(linalg.matrix_power, x, n=n), np.linalg.matrix_power(x, n), strict=True)
    assert_allclose(run(linalg.matrix_power, x, n=-3), np.linalg.matrix_power(x, -3), rtol=1e-4)


def test_errors():
    batch = np.tile(np.eye(2), (40, 50, 1, 1))
    batch[[7, 30], [9, 2]] = [[1, 2], [2, 4]]
    x, oblong = tl.asarray(batch), tl.ones((2, 3))
    for error, words, call in [
        (tl.ArgumentError, r"inv: .* invertible, .* batch index \[7, 9\]", lambda: linalg.inv(x)),
        (tl.ArgumentError, r"solve: .* batch index \[9\]", lambda: linalg.solve(x[7], tl.ones((3, 1, 2, 2)))),
        (tl.ArgumentError, r"cholesky: .* positive definite, .* \[7, 9\]", lambda: linalg.cholesky(x)),
        (
            tl.ArgumentError,
            "cholesky",
            lambda: run(linalg.cholesky, np.array([[1e-300, 0, 0], [0, 1, 0], [1e300, 0, 1]])),
        ),
        (tl.ArgumentError, r"matrix_power: .* \[7, 9\]", lambda: linalg.matrix_power(x, -2)),
        (tl.ArgumentError, "matrix_rank: expected finite", lambda: linalg.matrix_rank(oblong / 0)),
        (tl.ArgumentError, "matrix_norm: .* got 3", lambda: linalg.matrix_norm(x, ord=3)),
        (tl.ArgumentError, 'matrix_norm: .* got "max"', lambda: linalg.matrix_norm(x, ord="max")),
        (tl.ArgumentError, 'qr: .* got "r"', lambda: linalg.qr(x, mode="r")),
        (tl.ArgumentError, "pinv: .* got NaN", lambda: linalg.pinv(x, rtol=np.nan)),
        (tl.ShapeError, "pinv: expected an rtol", lambda: linalg.pinv(x, rtol=oblong)),
        (tl.ShapeError, r"det: expected square matrices, got shape \[2, 3\]", lambda: linalg.det(oblong)),
        (tl.ShapeError, "cholesky: expected square", lambda: linalg.cholesky(oblong, upper=True)),
        (tl.ShapeError, "svd: expected at least 2 axes", lambda: linalg.svd(oblong[0])),
        (tl.ShapeError, "trace: expected at least 2 axes", lambda: linalg.trace(oblong[0])),
        (tl.ShapeError, "solve: .* a vector of 2", lambda: linalg.solve(x, oblong[0])),
        (tl.ShapeError, "solve: expected 2 rows", lambda: linalg.solve(x, oblong.T)),
        (tl.ShapeError, "solve: cannot broadcast", lambda: linalg.solve(x, x[:3])),
        (tl.ShapeError, "outer: expected two vectors", lambda: linalg.outer(oblong, oblong)),
        (tl.ShapeError, "cross: expected extent 3", lambda: linalg.cross(oblong, oblong[:, :1])),
        (tl.ShapeError, "cross: cannot broadcast", lambda: linalg.cross(oblong, tl.ones((4, 3)))),
    ]:
        with pytest.raises(error, match="^" + words):
            call()
    assert [part.item() for part in linalg.slogdet(x[7, 9])] == [0, -np.inf]


def leaf_of(array):
    leaf = tl.asarray(array)
    leaf.requires_grad = True
    return leaf


def check_derivatives(function, x, orders=3):
    """Along random directions, each order of derivative against central differences of the one before."""
    directions = [normal(x.shape, str(x.dtype), 10 + order) for order in range(orders)]

    def derivative(point, order):
        leaf = leaf_of(point)
        value = sum(
            tl.real(tl.sin(part) * tl.asarray(normal(part.shape, str(x.dtype), 5))).sum()
            for part in results(function, leaf)
        )
        for step in range(order):
            (gradient,) = tl.grad(value, [leaf], create_graph=step + 1 < order)
            value = tl.real(tl.conj(gradient) * tl.asarray(directions[step])).sum()
        return value.item()

    for order, direction in enumerate(directions):
        ahead, behind = (derivative(x + step * direction, order) for step in (1e-6, -1e-6))
        assert_allclose(derivative(x, order + 1), (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-6)


def hermitian(x):
    return x + tl.conj(tl.matrix_transpose(x))


def eigen_projector(x):
    vectors = linalg.eigh(hermitian(x)).eigenvectors
    return vectors[..., :1] @ tl.conj(tl.matrix_transpose(vectors[..., :1]))


def polar_factor(x):
    u, s, vh = linalg.svd(x, full_matrices=False)
    return u @ vh, u[..., :1] @ vh[..., :1, :], s


def spread(shape, dtype):
    return normal(shape, dtype) / 5 + np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize(
    "function",
    [
        linalg.inv,
        lambda x: linalg.det(x / 2),
        linalg.slogdet,
        lambda x: linalg.solve(x[0], x * x),
        lambda x: linalg.solve(x, x[0, 0]),
        lambda x: linalg.cholesky(hermitian(x)),
        lambda x: linalg.eigvalsh(hermitian(x)),
        eigen_projector,
        lambda x: tuple(linalg.matrix_power(x / 2, n) for n in (-2, 0, 3)),
        lambda x: linalg.cross(x[0], x[1]),
    ],
)
def test_derivatives_of_square_matrices(function, dtype):
    check_derivatives(function, spread((2, 3, 3), dtype))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("shape", [(2, 3, 3), (5, 3), (3, 5)], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        linalg.qr,
        linalg.svdvals,
        polar_factor,
        linalg.pinv,
        lambda x: linalg.pinv(x, rtol=0.5),
        lambda x: tuple(linalg.matrix_norm(x, ord=order) for order in ("fro", "nuc", 1, -2)),
    ],
)
def test_derivatives_of_any_matrices(function, shape, dtype):
    check_derivatives(function, spread(shape, dtype))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize(
    "matrix",
    [np.zeros((1, 1)), np.zeros((2, 2)), np.zeros((3, 3)), np.ones((3, 3)), np.arange(1, 10).reshape(3, 3) / 10],
)
def test_derivatives_of_a_singular_determinant(matrix, dtype):
    x = np.stack([matrix, np.eye(len(matrix))]) * normal((), dtype)
    check_derivatives(linalg.det, x)


def gradient(function, x, **options):
    leaf = leaf_of(x)
    return np.asarray(tl.grad(function(leaf), [leaf], **options)[0].detach())


def test_gradients_where_values_repeat():
    identity = np.eye(3)
    for function in (lambda x: linalg.eigh(x).eigenvalues, lambda x: linalg.svd(x).S):
        assert_allclose(gradient(function, identity), identity)
    assert_allclose(gradient(lambda x: linalg.pinv(x, rtol=0.1), identity), -np.ones((3, 3)))
    check_derivatives(linalg.pinv, identity)
    check_derivatives(lambda x: linalg.pinv(x[:4] @ x[4:].T, rtol=1e-9), spread((8, 2), "float64") + 1, orders=1)
    assert np.isnan(gradient(eigen_projector, identity)).any()


def test_a_gradient_that_does_not_exist_is_never_zero():
    tall, singular = normal((4, 2), "complex128"), np.stack([np.ones((2, 2)), np.eye(2)])
    for words, function in [
        ("qr: the vectors that complete", lambda x: abs(linalg.qr(x, mode="complete").Q)),
        ("svd: the vectors that complete", lambda x: abs(linalg.svd(x).U)),
        ("svd: the vectors that complete", lambda x: abs(linalg.svd(x.T).Vh)),
        ("svd: .* phase", lambda x: tl.imag(linalg.svd(x, full_matrices=False).U)),
        ("eigh: .* phase", lambda x: tl.imag(linalg.eigh(x[:2]).eigenvectors)),
    ]:
        with pytest.raises(tl.AutogradError, match=words):
            gradient(function, tall)
    check_derivatives(lambda x: linalg.qr(x, mode="complete").Q[:, :2], tall, orders=1)
    assert_array_equal(gradient(lambda x: linalg.slogdet(x).logabsdet, singular), [np.full((2, 2), np.nan), np.eye(2)])
    assert_allclose(gradient(linalg.det, np.diag([0.0] + [1] * 69)), np.diag([1.0] + [0] * 69))
    with pytest.raises(tl.AutogradError, match="det: expected at most 64 rows"):
        gradient(linalg.det, np.zeros((70, 70)), create_graph=True)
