"""Parameter, the tensor that a module registers."""

import copy
from typing import Any, SupportsIndex, TypeVar

from tenslet import _core
from tenslet._core import Tensor

_Held = TypeVar("_Held", bound=Tensor)


def _holding(kind: type[_Held], tensor: Tensor) -> _Held:
    """An object of a subclass of Tensor that is the same tensor."""
    held = kind.__new__(kind)
    _core._hold_tensor(held, tensor)
    return held


def _restore_parameter(kind: type[_Held], elements: Tensor, axes: list[int], requires_grad: bool) -> _Held:
    parameter = _holding(kind, elements.permute(axes).detach())
    parameter.requires_grad = requires_grad
    return parameter


class Parameter(Tensor):
    """A tensor that a module trains, once it is assigned to an attribute.

    It is a new leaf, which shares the memory of `data`.
    """

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        tensor = _core.asarray(data).detach()
        tensor.requires_grad = requires_grad
        _core._hold_tensor(self, tensor)

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning makes the parameter share the memory of a tensor, of any shape; optimizers follow."""
        return self.detach()

    @data.setter
    def data(self, value: Any) -> None:
        source = _core.asarray(value).detach()
        self._check_replaceable("data", source)
        gradient = self.grad if source.shape == self.shape else None
        if gradient is not None and (gradient.dtype, gradient.device) != (source.dtype, source.device):
            gradient = gradient.detach().astype(source.dtype).to_device(source.device)
        _core._replace_data(self, source)
        self.grad = gradient

    def _check_replaceable(self, op: str, values: Tensor) -> None:
        """Raises if the parameter cannot take the memory of `values`."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A tensor is copied in row-major order, so the axes go in their order in memory, which a layer has chosen.
        order = sorted(range(self.ndim), key=lambda axis: -self.strides[axis])
        axes = [order.index(axis) for axis in range(self.ndim)]
        arguments = (type(self), self.detach().permute(order), axes, self.requires_grad)
        return _restore_parameter, arguments, self.__dict__

    def __setstate__(self, attributes: Any, /) -> None:
        self.__dict__.update(attributes)

    def __deepcopy__(self, memo: Any) -> "Parameter":
        _, (kind, elements, axes, requires_grad), attributes = self.__reduce_ex__(0)
        result: Parameter = _restore_parameter(kind, elements.copy(), axes, requires_grad)
        memo[id(self)] = result
        result.__dict__.update(copy.deepcopy(attributes, memo))
        return result
