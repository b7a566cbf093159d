#pragma once

#include <cstdint>

#include "base/integer_math.h"
#include "layout/packed_weight.h"

// The layout of an 8-bit weight that "pack_integers" has packed for the CPU's int8 GEMM microkernel: a row-major uint8
// `[groups, panels, bytes]`, whatever the SIMD target.
//
// A panel holds 32 columns (output channels). The depth runs over taps, and within each over channels. A step is four
// elements of the depth, stored side by side for each column, as VNNI's vpdpbusd reads them. A round is two steps: one
// iteration of the microkernel's loop. A panel is a header, a byte of hazard flags for each round, and then the rounds.
// Unsigned weights and their zero points are stored minus 128, and all padding is zero.

namespace tenslet::detail {

inline constexpr std::int64_t panel_columns = 32;
inline constexpr std::int64_t step_depth = 4;
inline constexpr std::int64_t round_depth = 2 * step_depth;
inline constexpr std::int64_t step_bytes = step_depth * panel_columns;
inline constexpr std::int64_t round_bytes = 2 * step_bytes;

struct IntegerPanelHeader {
  std::int32_t zero_points[panel_columns];
  /// Each column's sum of `weight - zero_point`, which corrects for the left operand's zero point.
  std::int32_t sums[panel_columns];
  /// Added to each column of the result.
  std::int32_t offsets[panel_columns];
};

/// Without VNNI, x86 sums byte products in saturating 16-bit lanes (pmaddubsw). For any unsigned bytes, that is exact
/// if neither the positive nor the negative weights in the sum add up to more than this.
inline constexpr int safe_weight_sum = 128;

/// A hazard flag says that such a 16-bit sum could saturate. This one is set if, in some column, the sum over weights 0
/// and 1, or over weights 2 and 3, of a step could.
constexpr unsigned pair_hazard(int step) { return 1U << static_cast<unsigned>(step); }
/// Set if such a pair's sum could saturate when it is added to that of the same pair in the round's other step.
inline constexpr unsigned round_hazard = 4;

/// Where the parts of a panel lie, in bytes.
struct IntegerPanelLayout {
  /// For a `[columns, channels, taps...]` weight.
  explicit IntegerPanelLayout(const Shape& weight)
      : depth(weight[1] * tap_count(weight)),
        rounds(divide_up(depth, round_depth)),
        weights(hazards + round_up(rounds, 64)),
        bytes(weights + rounds * round_bytes) {}

  static constexpr std::int64_t hazards = sizeof(IntegerPanelHeader);

  std::int64_t depth;
  std::int64_t rounds;
  std::int64_t weights;
  std::int64_t bytes;
};

inline Shape packed_integers_shape(const Shape& weight, std::int64_t groups) {
  return {groups, divide_up(weight[0] / groups, panel_columns), IntegerPanelLayout(weight).bytes};
}

}  // namespace tenslet::detail
