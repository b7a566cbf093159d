"""`export`: it takes the tensors out of a function's results, and leaves the rest to the exporter."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenslet._core import ArgumentError, Tensor, _export_onnx, asarray
from tenslet.nn import Module

__all__ = ["export"]


def _tensors_in(result: object) -> Iterator[Tensor]:
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, tuple | list | Mapping):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _tensors_in(item)
    elif result is not None:
        raise ArgumentError(f"export: expected the function to return tensors, got {type(result).__name__}")


def _checked_examples(examples: object) -> list[Tensor]:
    items = examples if isinstance(examples, tuple | list) else [examples]
    for item in items:
        if not isinstance(item, Tensor | np.ndarray):
            raise ArgumentError(f"export: expected tensors or NumPy arrays as examples, got {type(item).__name__}")
    return [asarray(item) for item in items]


def _checked_names(role: str, names: Sequence[str]) -> list[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"export: expected a list of strings as {role}, got {names!r}")
    return list(names)


def export(
    function: Callable[..., Any],
    examples: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dynamic_batch: bool = False,
    batch_axes: Sequence[int | None] = (),
    metadata: Mapping[str, str] | None = None,
    parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = (),
) -> None:
    """Writes a module or a function as an ONNX file, by running it on a list of examples.

    The outputs are the tensors that it returns, in order, through tuples, lists and dicts. A module runs in evaluation
    mode, and its weights keep the names of its `state_dict()`; `parameters` names those that a function captures. With
    `dynamic_batch` the file takes any extent on the inputs' first axis, or on the axes in `batch_axes`, where None
    marks an input with no batch. Raises ArgumentError, with the reason, for what a file cannot hold.
    """
    if not callable(function):
        raise ArgumentError(f"export: expected a function or a module, got {type(function).__name__}")
    if batch_axes and not dynamic_batch:
        raise ArgumentError("export: expected dynamic_batch with batch_axes")
    metadata = dict(metadata or {})
    _checked_names("metadata", [*metadata, *metadata.values()])
    weights = dict(parameters)
    modes: list[tuple[Module, bool]] = []
    try:
        if isinstance(function, Module):
            weights |= {key: value for key, value in function.state_dict().items() if isinstance(value, Tensor)}
            modes = [(module, module.training) for module in function.modules()]
            function.eval()
        _export_onnx(
            lambda inputs: list(_tensors_in(function(*inputs))),
            _checked_examples(examples),
            path,
            _checked_names("input_names", input_names),
            _checked_names("output_names", output_names),
            list(batch_axes) if dynamic_batch else None,
            metadata,
            list(weights.items()),
        )
    finally:
        # Parents come first, since setting one sets its children too.
        for module, mode in modes:
            if module.training != mode:
                module.train(mode)
