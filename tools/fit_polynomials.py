"""Writes src/backends/cpu/simd/polynomials.h: the coefficients behind the SIMD exp, erf and erfc.

Each polynomial is a Chebyshev fit, in 60-digit arithmetic, of the lowest degree that meets its error bound.
Run it with mpmath installed, and then run clang-format on the header.
"""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


def fit(function: Function, low: mp.mpf, high: mp.mpf, bound: mp.mpf) -> list[float]:
    """The coefficients, highest power first."""
    for terms in range(2, 40):
        coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
        if error < bound:
            return [float(coefficient) for coefficient in coefficients]
    raise ValueError("no fit meets the bound")


def exp_tail(r: mp.mpf) -> mp.mpf:
    return mp.hyp1f1(1, 3, r) / 2


def erf_ratio(square: mp.mpf) -> mp.mpf:
    return 2 / mp.sqrt(mp.pi) * mp.hyp1f1(0.5, 1.5, -square) - 1


def flat_erfc(centre: int) -> Function:
    def function(q: mp.mpf) -> mp.mpf:
        z = centre * (1 + q) / (1 - q)
        return (1 + 2 * z) * mp.exp(z * z) * mp.erfc(z) - 1

    return function


def table(kind: str, bits: int, centre: int, largest: int) -> str:
    ulp = mp.mpf(2) ** -bits
    reach = mp.log(2) / 2 * mp.mpf("1.001")
    polynomials = {
        "exp_tail": fit(exp_tail, -reach, reach, ulp * 1.5),
        "erf_ratio": fit(erf_ratio, mp.mpf(0), mp.mpf(1), ulp / 4),
        "flat_erfc": fit(flat_erfc(centre), mp.mpf(-1), mp.mpf(largest - centre) / (largest + centre), ulp / 4),
    }
    lines = [
        f"template <>\nstruct Polynomials<{kind}> {{",
        f"  static constexpr {kind} erfc_centre = {centre};",
        f"  static constexpr {kind} erfc_largest = {largest};",
    ]
    for name, values in polynomials.items():
        literals = ", ".join(f"{value:.9e}F" if kind == "float" else repr(value) for value in values)
        lines.append(f"  static constexpr {kind} {name}[] = {{{literals}}};")
    return "\n".join([*lines, "};"])


HEADER = """#pragma once

// Written by tools/fit_polynomials.py.

namespace tenslet::detail {{

/// Coefficients, highest power first:
/// - exp_tail(r) is (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2;
/// - erf_ratio(x^2) is erf(x) / x - 1, for |x| <= 1;
/// - flat_erfc((z - erfc_centre) / (z + erfc_centre)) is (1 + 2z) exp(z^2) erfc(z) - 1, for 0 <= z <= erfc_largest.
template <class T>
struct Polynomials;

{}

{}

}}  // namespace tenslet::detail
"""

if __name__ == "__main__":
    target = Path(__file__).parent.parent / "src/backends/cpu/simd/polynomials.h"
    target.write_text(HEADER.format(table("float", 24, 2, 11), table("double", 53, 4, 28)))
