#pragma once

#include <cstdint>

// Enums that the public functions and their kernels share.

namespace tenslet {

/// How `pad` fills the border. Shown for `[a, b, c]` with a width of 2 on each side.
enum class PadMode : std::uint8_t {
  constant,  ///< `v v a b c v v`
  reflect,   ///< `c b a b c b a`
  edge,      ///< `a a a b c c c`
  wrap,      ///< `b c a b c a b`
};

/// Whether `searchsorted` places a value before the elements that equal it, or after them.
enum class Side : std::uint8_t { left, right };

namespace nn {

/// The interpolation method. `linear`, `bilinear` and `trilinear` are the same rule, for 1, 2 and 3 axes.
enum class Interpolation : std::uint8_t { nearest, nearest_exact, linear, bilinear, trilinear, bicubic, area };

/// What `grid_sample` reads outside its input: zeros, the nearest element, or the input mirrored at its edges.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

}  // namespace nn

}  // namespace tenslet
