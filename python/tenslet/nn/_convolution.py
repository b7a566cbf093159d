from tenslet._core import _conv1d as conv1d
from tenslet._core import _conv2d as conv2d
from tenslet._core import _conv3d as conv3d
from tenslet._core import _conv_transpose1d as conv_transpose1d
from tenslet._core import _conv_transpose2d as conv_transpose2d
from tenslet._core import _conv_transpose3d as conv_transpose3d

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]
