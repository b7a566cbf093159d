"""Tenslet: a small tensor library in which any op on any view runs near memory speed."""

from tenslet import _core, _numpy_protocols
from tenslet import random as random
from tenslet._core import *  # noqa: F403
from tenslet.autograd import Function as Function
from tenslet.autograd import FunctionContext as FunctionContext
from tenslet.autograd import enable_grad as enable_grad
from tenslet.autograd import no_grad as no_grad

_numpy_protocols.install()

__version__ = _core.version()

# It is named here, where it cannot hide the built-in type from the annotations of the compiled module.
bool = _core._bool
