"""The functions behind the layers, with PyTorch's names and arguments."""

from tenslet.nn._activations import *  # noqa: F403
from tenslet.nn._convolution import *  # noqa: F403
from tenslet.nn._dense import *  # noqa: F403
from tenslet.nn._normalization import *  # noqa: F403
from tenslet.nn._padding import *  # noqa: F403
from tenslet.nn._spatial import *  # noqa: F403
