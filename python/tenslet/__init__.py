"""Tenslet: a small tensor library in which any op on any view runs near memory speed."""

import os as _os
import sys as _sys

from tenslet import _array_api, _core, _numpy_protocols, _signatures
from tenslet import fft as fft
from tenslet import linalg as linalg
from tenslet import nn as nn
from tenslet import optim as optim
from tenslet import random as random
from tenslet._array_api import __array_api_version__ as __array_api_version__
from tenslet._array_api import __array_namespace_info__ as __array_namespace_info__
from tenslet._array_api import e as e
from tenslet._array_api import inf as inf
from tenslet._array_api import isdtype as isdtype
from tenslet._array_api import nan as nan
from tenslet._array_api import newaxis as newaxis
from tenslet._array_api import pi as pi
from tenslet._compile import Compiled as Compiled
from tenslet._compile import compile as compile
from tenslet._core import *  # noqa: F403
from tenslet._export import export as export
from tenslet._model import Model as Model
from tenslet._model import optimize as optimize
from tenslet._results import TopKResult as TopKResult
from tenslet._results import UniqueAllResult as UniqueAllResult
from tenslet._results import UniqueCountsResult as UniqueCountsResult
from tenslet._results import UniqueInverseResult as UniqueInverseResult
from tenslet.autograd import Function as Function
from tenslet.autograd import FunctionContext as FunctionContext
from tenslet.autograd import enable_grad as enable_grad
from tenslet.autograd import no_grad as no_grad

_array_api.install()
_numpy_protocols.install()
_signatures.install()
# NVIDIA's wheels are looked for there, if CUDA is ever asked for.
_core._set_package_folders([_os.fsencode(folder) for folder in _sys.path if isinstance(folder, str)])

__version__ = _core.version()

# It is named here, where it cannot hide the built-in type from the annotations of the compiled module.
bool = _core._bool
