"""Discrete Fourier transforms: the array API's extension, and NumPy's functions for two axes."""

from tenslet._core import _fft as fft
from tenslet._core import _fft2 as fft2
from tenslet._core import _fftfreq as fftfreq
from tenslet._core import _fftn as fftn
from tenslet._core import _fftshift as fftshift
from tenslet._core import _hfft as hfft
from tenslet._core import _ifft as ifft
from tenslet._core import _ifft2 as ifft2
from tenslet._core import _ifftn as ifftn
from tenslet._core import _ifftshift as ifftshift
from tenslet._core import _ihfft as ihfft
from tenslet._core import _irfft as irfft
from tenslet._core import _irfft2 as irfft2
from tenslet._core import _irfftn as irfftn
from tenslet._core import _rfft as rfft
from tenslet._core import _rfft2 as rfft2
from tenslet._core import _rfftfreq as rfftfreq
from tenslet._core import _rfftn as rfftn

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
