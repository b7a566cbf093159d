"""Checks of a tensor's values, which kernels make: each gives its error eagerly and under `compile`."""

import numpy as np
import pytest

import tenslet as tl
from tenslet.nn import functional

TABLE = tl.asarray(np.linspace(0, 1, 12, dtype=np.float32).reshape(4, 3))
CHECKED = {
    "embedding": (lambda x: functional.embedding(x, TABLE), [0, 3, 1, 2], -2, tl.IndexError),
    "one_hot": (lambda x: tl.one_hot(x, 4), [0, 3, 1, 2], -2, tl.IndexError),
    "nll_loss": (lambda x: functional.nll_loss(TABLE, x), [0, 2, 1, -100], -2, tl.IndexError),
    "searchsorted": (lambda x: tl.searchsorted(TABLE[:, 0], 0.5, sorter=x), [0, 1, 2, 3], -2, tl.IndexError),
    "binary_cross_entropy": (
        lambda x: functional.binary_cross_entropy(x, TABLE[:, 0]),
        [0.0, 1.0, 0.5, 0.25],
        1.5,
        tl.ArgumentError,
    ),
    "scaled_dot_product_attention": (
        lambda x: functional.scaled_dot_product_attention(TABLE[:, None], TABLE, TABLE, key_count=x),
        [0, 4, 1, 2],
        5,
        tl.IndexError,
    ),
}


@pytest.mark.parametrize("frozen", [None, False, True])
@pytest.mark.parametrize("name", CHECKED)
def test_a_bad_value_is_named_and_the_next_call_works(name, frozen):
    function, good, bad, error = CHECKED[name]
    run = function if frozen is None else tl.compile(function, frozen=frozen)
    for _ in range(3):
        np.testing.assert_allclose(run(tl.asarray(good)), function(tl.asarray(good)), 1e-6)
        with pytest.raises(error, match=f"^{name}: .*{bad}"):
            run(tl.asarray([*good[:2], bad, good[3]]))


@pytest.mark.parametrize("name", CHECKED)
def test_a_compiled_function_can_catch_the_error(name):
    function, good, bad, error = CHECKED[name]

    @tl.compile
    def is_accepted(x):
        try:
            function(x + 0)
        except error:
            return tl.asarray(False)
        return tl.asarray(True)

    for _ in range(3):
        assert is_accepted(tl.asarray(good))
        assert not is_accepted(tl.asarray([bad, *good[1:]]))


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32, tl.float64])
@pytest.mark.parametrize("bad", [np.nan, -0.25, np.inf])
def test_the_first_bad_probability_of_many_is_found(dtype, bad):
    x = tl.full((300, 400), 0.5, dtype=dtype).T
    x[200, 299], x[399, 0] = bad, 7
    with pytest.raises(tl.ArgumentError, match=f"from 0 to 1, got {bad}"):
        functional.binary_cross_entropy(x, tl.zeros_like(x))


def test_a_probability_just_above_one_is_refused():
    x = tl.asarray(np.array([np.nextafter(1, 2)]))
    with pytest.raises(tl.ArgumentError, match="from 0 to 1"):
        functional.binary_cross_entropy(x, tl.zeros_like(x))
