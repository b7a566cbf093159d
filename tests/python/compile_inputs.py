"""Inputs for the tests of `compile`."""

import numpy as np

import tenslet as tl

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def own(array):
    """A tensor whose memory NumPy cannot reach."""
    return tl.asarray(array).copy()
