"""Padding, with PyTorch's arguments."""

from collections.abc import Sequence

from tenslet import _core
from tenslet._core import ArgumentError, ShapeError, Tensor

__all__ = ["pad"]

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """A copy padded by a width before and one after each axis, from the last axis back.

    The mode is "constant", "reflect", "replicate" or "circular". With "constant", a negative width crops.
    """
    x = _core.asarray(input)
    if mode not in _MODES:
        raise ArgumentError(f'pad: expected the mode "constant", "reflect", "replicate" or "circular", got {mode!r}')
    if not isinstance(pad, Sequence) or len(pad) % 2 != 0 or len(pad) > 2 * x.ndim:
        raise ShapeError(f"pad: expected two widths for each of the last axes of shape {list(x.shape)}, got {pad!r}")
    if mode != "constant" and (value or any(width < 0 for width in pad)):
        raise ArgumentError(f'pad: expected the mode "constant" for a value or a negative width, got {mode!r}')

    widths = [(0, 0)] * x.ndim
    for count, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        widths[-count] = (max(before, 0), max(after, 0))
        if before < 0 or after < 0:
            start, stop = max(-before, 0), x.shape[-count] + min(after, 0)
            if start > stop:
                raise ShapeError(f"pad: cannot crop by {before} and {after} an axis of extent {x.shape[-count]}")
            x = x.slice(-count, start, stop)
    return _core.pad(x, widths, _MODES[mode], 0 if value is None else value)
