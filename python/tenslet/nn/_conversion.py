"""`Module.to`: converting a tree's tensors to a dtype, and moving them to a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenslet import _core
from tenslet._core import ArgumentError, DType, DTypeError, Tensor
from tenslet.nn._parameter import Parameter

if TYPE_CHECKING:
    from tenslet.nn._module import Module

_FLOATING = (_core.float16, _core.bfloat16, _core.float32, _core.float64)


def dtype_and_device(targets: tuple[Any, ...], dtype: Any, device: Any) -> tuple[DType | None, Any]:
    """Tells the positional arguments apart: whatever names no dtype is a device."""
    dtypes, devices = [] if dtype is None else [dtype], [] if device is None else [device]
    for target in targets:
        if target is not None:
            (devices if _core._as_dtype(target) is None else dtypes).append(target)
    if len(dtypes) > 1 or len(devices) > 1:
        raise ArgumentError(f"to: expected at most one dtype and one device, got {[*dtypes, *devices]}")
    converted = _core._as_dtype(dtypes[0]) if dtypes else None
    if dtypes and converted not in _FLOATING:
        raise DTypeError(f"to: expected a floating dtype, got {dtypes[0]!r}")
    return converted, devices[0] if devices else None


def _converted(tensor: Tensor, dtype: DType | None, device: Any) -> Tensor:
    values = tensor.detach()
    wanted = dtype if dtype is not None and values.dtype in _FLOATING else values.dtype
    return values.astype(wanted, copy=False, device=device)


def convert(root: Module, dtype: DType | None, device: Any) -> None:
    """Everything is converted before anything is replaced, so that an error changes nothing."""
    changes: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}
    for tensor in (*root.parameters(), *root.buffers()):
        values = _converted(tensor, dtype, device)
        if (values.dtype, values.device) == (tensor.dtype, tensor.device):
            continue
        if isinstance(tensor, Parameter):
            tensor._check_replaceable("to", values)
        gradient = tensor.grad if tensor.is_leaf else None
        changes[tensor.id] = (tensor, values, None if gradient is None else _converted(gradient, dtype, device))

    for tensor, values, gradient in changes.values():
        if isinstance(tensor, Parameter):
            _core._replace_data(tensor, values)
            tensor.grad = gradient
        elif tensor.is_leaf and tensor.requires_grad:
            values.requires_grad_().grad = gradient
    # A buffer may be the caller's own tensor, as a loss's weight is, so the module takes a new one.
    for module in root.modules():
        for name, buffer in module._tensors("buffer", "transient_buffer").items():
            if buffer.id in changes and not isinstance(buffer, Parameter):
                module.__dict__[name] = changes[buffer.id][1]
