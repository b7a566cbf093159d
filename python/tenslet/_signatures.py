"""Lets `inspect.signature` describe the compiled functions, from the text that nanobind keeps for each."""

import re
from typing import TYPE_CHECKING, Any

from tenslet import _core

if TYPE_CHECKING:
    from inspect import Signature


def _signature(function: Any) -> "Signature":
    # Importing it takes longer than importing Tenslet.
    import inspect

    (text, _, defaults), *others = function.__nb_signature__
    if others:
        raise ValueError(f"{function.__name__} is overloaded, and so has no single signature")
    # nanobind writes the nth default value as a backslash and n.
    source = re.sub(r"\\=?(\d+)", r"defaults[\1]", text)
    defined: dict[str, Any] = {}
    exec(f"from __future__ import annotations\n{source}: ...", {"defaults": defaults}, defined)
    signature = inspect.signature(defined[function.__name__])
    is_bound = type(function).__name__ == "nb_bound_method"
    return signature.replace(parameters=list(signature.parameters.values())[is_bound:])


def install() -> None:
    for function in (_core.add, _core.Tensor.sum, _core.KernelRegistry.ops.__get__(0)):
        _core._give_signatures(type(function), property(_signature))
