import os
import signal
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenslet as tl

ALONG_ONE = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
ALONG_MANY = ["fftn", "ifftn", "rfftn", "irfftn"]
ALONG_TWO = ["fft2", "ifft2", "rfft2", "irfft2"]
norms = st.sampled_from(["backward", "ortho", "forward"])


def noise(name, shape, real="float64", seed=0):
    """An input that the function takes."""
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape).astype(real)
    return values if name.startswith(("rfft", "ihfft")) else values + 1j * random.standard_normal(shape).astype(real)


def error_of(name, array, library=tl, **options):
    """The root mean square of the error over that of the result, in epsilons, against NumPy in extended precision."""
    actual = np.asarray(getattr(library.fft, name)(library.asarray(array), **options))
    expected = getattr(np.fft, name)(array.astype(np.result_type(array, np.longdouble)), **options)
    assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
    assert actual.real.dtype == array.real.dtype
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected) / np.finfo(array.dtype).eps


def draw_view(data, name, shape):
    """An array of that shape, with its axes in any order in memory, and reversed or stepped."""
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
    stored = [shape[axis] * abs(steps[axis]) for axis in order]
    array = noise(name, stored, data.draw(st.sampled_from(["float32", "float64"]))).transpose(np.argsort(order))
    return array[tuple(slice(None, None, step) for step in steps)]


@settings(max_examples=200)
@given(st.data(), st.sampled_from(ALONG_ONE), norms)
def test_one_axis_of_any_view(data, name, norm):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 9, 16, 19]), max_size=2))
    axis = data.draw(st.integers(0, len(shape)))
    lengths = st.integers(2, 300) | st.sampled_from([512, 1024])
    shape.insert(axis, data.draw(lengths))
    assert error_of(name, draw_view(data, name, shape), n=data.draw(st.none() | lengths), axis=axis, norm=norm) < 4


@settings(max_examples=100)
@given(st.data(), st.sampled_from(ALONG_MANY), st.lists(st.integers(2, 18), min_size=1, max_size=3), norms)
def test_several_axes(data, name, shape, norm):
    axes = data.draw(st.permutations(range(-len(shape), 0)))[: data.draw(st.integers(1, len(shape)))]
    lengths = [data.draw(st.integers(2, 20)) for _ in axes]
    options = data.draw(st.sampled_from([{}, {"axes": axes}, {"axes": axes, "s": lengths}]))
    assert error_of(name, draw_view(data, name, shape), norm=norm, **options) < 4


@pytest.mark.parametrize("name", ALONG_TWO)
def test_two_axes(name):
    array = noise(name, (3, 6, 5))
    assert error_of(name, array) < 2
    assert error_of(name, array, s=(4, 7), axes=(2, 0), norm="ortho") < 2


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("n", [400, 4096, 3**7, 127**2, 10007, 2**16])
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_accuracy_is_near_numpys(name, n):
    # NumPy does some float32 transforms in float64, so its float64 error is the measure for both.
    bound = 1.5 * error_of(name, noise(name, n), np, n=n)
    for real in ["float32", "float64"]:
        assert error_of(name, noise(name, n, real), n=n) < bound


def test_default_lengths():
    x = tl.ones((3, 4, 5))
    assert tl.fft.fftn(x, s=(2, 6)).shape == (3, 2, 6)
    assert tl.fft.rfftn(x, s=(-1, -1), axes=(0, 2)).shape == (3, 4, 3)
    assert tl.fft.irfftn(x, s=(-1, -1), axes=(0, 2)).shape == (3, 4, 8)


@pytest.mark.parametrize("dtype", [tl.bool, tl.uint8, tl.int64, tl.float16, tl.bfloat16, tl.float32])
def test_other_dtypes_are_computed_in_single_precision(dtype):
    x = tl.asarray([1, 0, 1, 1]).astype(dtype)
    assert (tl.fft.fft(x).dtype, tl.fft.rfft(x).dtype, tl.fft.irfft(x).dtype) == (
        tl.complex64,
        tl.complex64,
        tl.float32,
    )
    assert tl.fft.fft(x).tolist() == [3, 1j, 1, -1j]


def test_overlapping_and_broadcast_lines():
    samples = noise("rfft", 5000, "float32")
    assert error_of("rfft", np.lib.stride_tricks.sliding_window_view(samples, 400)[::160]) < 2
    for axis in (0, 1):
        assert error_of("rfft", np.broadcast_to(samples[:60], (40, 60)), axis=axis) < 2
    assert tl.fft.fft(tl.ones(1).broadcast_to((2**50,)), n=2).tolist() == [2, 0]


def test_nothing_to_transform():
    assert tl.fft.rfft(tl.ones((0, 2**40))).shape == (0, 2**39 + 1)
    assert tl.fft.fft(tl.ones((2, 0)), n=2).tolist() == [[0, 0], [0, 0]]
    assert tl.fft.fftn(tl.asarray(3.0)).item() == 3 + 0j


@pytest.mark.parametrize("n", [1, 2, 6, 7, 131, 262, 2048])
@pytest.mark.parametrize("lines", [1, 20])
def test_the_ends_of_half_a_spectrum_are_real(n, lines):
    ends = [0, -1] if n % 2 == 0 else [0]
    half = np.asarray(tl.fft.rfft(tl.asarray(noise("rfft", (lines, n)))))
    assert not half.imag[:, ends].any()
    marked = half.copy()
    marked.imag[:, ends] = np.nan
    np.testing.assert_array_equal(tl.fft.irfft(tl.asarray(marked), n=n), tl.fft.irfft(tl.asarray(half), n=n))


@pytest.mark.parametrize("name", ALONG_ONE + ALONG_MANY)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 6, 11, 12])
def test_gradients_are_the_adjoints_of_numpy_transforms(name, n):
    options = {"n": n, "axis": 0} if name in ALONG_ONE else {"s": (3, n), "axes": (1, 0)}
    array = noise(name, (5, 2))
    x = tl.asarray(array)
    x.requires_grad = True
    y = getattr(tl.fft, name)(x, **options)
    weights = noise("fft" if y.dtype == tl.complex128 else "rfft", y.shape, seed=1)
    y.backward(tl.asarray(weights))

    expected = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        for unit in (1, 1j) if np.iscomplexobj(array) else (1,):
            impulse = np.zeros_like(array)
            impulse[index] = unit
            expected[index] += unit * np.vdot(weights, getattr(np.fft, name)(impulse, **options)).real
    np.testing.assert_allclose(x.grad, expected, atol=1e-13)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies(name, n):
    ours, theirs = getattr(tl.fft, name), getattr(np.fft, name)
    np.testing.assert_array_equal(np.asarray(ours(n)), theirs(n).astype("float32"), strict=True)
    np.testing.assert_allclose(ours(n, d=0.3, dtype=tl.float64, device=tl.ones(1).device), theirs(n, 0.3), rtol=1e-15)


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 0, -1, (2, 1)])
@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 0, 2)])
def test_shifts(name, axes, shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    actual = getattr(tl.fft, name)(tl.asarray(array), axes=axes)
    np.testing.assert_array_equal(np.asarray(actual), getattr(np.fft, name)(array, axes), strict=True)


def test_a_bad_norm_is_named():
    with pytest.raises(tl.ArgumentError, match=r'^irfft2: expected a norm of .* got "none"'):
        tl.fft.irfft2(tl.ones((2, 2)), norm="none")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_another_thread_plans():
    stop = threading.Event()
    x = tl.ones((300, 200))

    def plan():
        while not stop.is_set():
            for n in range(100, 200):
                tl.fft.fft(x, n=n)

    thread = threading.Thread(target=plan)
    thread.start()
    try:
        for _ in range(5):
            child = os.fork()
            if child == 0:
                signal.alarm(10)
                os._exit(int(tl.fft.fft(x)[0, 0].item() != 200))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()
