"""Pooling and resampling."""

from tenslet._core import _adaptive_avg_pool1d as adaptive_avg_pool1d
from tenslet._core import _adaptive_avg_pool2d as adaptive_avg_pool2d
from tenslet._core import _adaptive_avg_pool3d as adaptive_avg_pool3d
from tenslet._core import _adaptive_max_pool1d as adaptive_max_pool1d
from tenslet._core import _adaptive_max_pool1d_with_indices as adaptive_max_pool1d_with_indices
from tenslet._core import _adaptive_max_pool2d as adaptive_max_pool2d
from tenslet._core import _adaptive_max_pool2d_with_indices as adaptive_max_pool2d_with_indices
from tenslet._core import _adaptive_max_pool3d as adaptive_max_pool3d
from tenslet._core import _adaptive_max_pool3d_with_indices as adaptive_max_pool3d_with_indices
from tenslet._core import _affine_grid as affine_grid
from tenslet._core import _avg_pool1d as avg_pool1d
from tenslet._core import _avg_pool2d as avg_pool2d
from tenslet._core import _avg_pool3d as avg_pool3d
from tenslet._core import _grid_sample as grid_sample
from tenslet._core import _interpolate as interpolate
from tenslet._core import _max_pool1d as max_pool1d
from tenslet._core import _max_pool1d_with_indices as max_pool1d_with_indices
from tenslet._core import _max_pool2d as max_pool2d
from tenslet._core import _max_pool2d_with_indices as max_pool2d_with_indices
from tenslet._core import _max_pool3d as max_pool3d
from tenslet._core import _max_pool3d_with_indices as max_pool3d_with_indices

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "grid_sample",
    "interpolate",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
]
