"""The parts of the array API standard that describe the library rather than compute: inspection and constants."""

import math
import sys
from types import ModuleType

from tenslet._core import ArgumentError, Device, DType, DTypeError, Target, Tensor, _dtypes, _max_rank, devices, empty

__array_api_version__ = "2024.12"

e = math.e
inf = math.inf
nan = math.nan
newaxis = None
pi = math.pi

_VERSIONS = ("2021.12", "2022.12", "2023.12", __array_api_version__)
_BY_NAME = {dtype.name: dtype for dtype in _dtypes()}

# The starts of the names of the dtypes of each kind.
_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float", "bfloat"),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "bfloat", "complex"),
}


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a dtype is the given one, or of a kind such as "integral" or "real floating", or any of a tuple."""
    if not isinstance(dtype, DType):
        raise DTypeError(f"isdtype: expected a dtype, got {dtype!r}")
    kinds = kind if isinstance(kind, tuple) else (kind,)
    for item in kinds:
        if not isinstance(item, DType) and item not in _KINDS:
            raise ArgumentError(f"isdtype: expected a dtype or one of the kinds {', '.join(_KINDS)}, got {item!r}")
    return any(dtype is item if isinstance(item, DType) else dtype.name.startswith(_KINDS[item]) for item in kinds)


def _check_device(op: str, device: Device | Target | str | None) -> None:
    if device is not None and device != "cpu" and Device(device) not in devices():
        raise ArgumentError(f"{op}: expected the device {' or '.join(map(str, devices()))}, got {device!r}")


def _has(device: Device | Target | str | None, dtype: DType) -> bool:
    try:
        empty(0, dtype, device=device)
    except DTypeError:
        return False
    return True


class Info:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _max_rank()}

    def default_device(self) -> Device:
        return Device("cpu")

    def devices(self) -> list[Device]:
        return devices()

    def default_dtypes(self, *, device: Device | Target | str | None = None) -> dict[str, DType]:
        _check_device("default_dtypes", device)
        names = {"real floating": "float32", "complex floating": "complex64", "integral": "int64", "indexing": "int64"}
        return {kind: _BY_NAME[name] for kind, name in names.items()}

    def dtypes(
        self, *, device: Device | Target | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Those of the standard's dtypes that the device has. They do not include the 16-bit floats."""
        _check_device("dtypes", device)
        standard = {
            name: dtype for name, dtype in _BY_NAME.items() if not name.endswith("float16") and _has(device, dtype)
        }
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:  # noqa: N807
    """The library's capabilities, devices and dtypes."""
    return Info()


def _array_namespace(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in _VERSIONS:
        raise ArgumentError(f"__array_namespace__: expected a version up to {_VERSIONS[-1]}, got {api_version!r}")
    return sys.modules["tenslet"]


def install() -> None:
    setattr(Tensor, "__array_namespace__", _array_namespace)  # noqa: B010
