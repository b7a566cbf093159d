#pragma once

#include <cstdint>

#include "base/integer_math.h"
#include "layout/packed_weight.h"

// A packed 8-bit weight is a row-major uint8 `[groups, panels, bytes]`, whatever the SIMD target. A panel holds 32
// columns: a header, a byte of hazards for each round, and the rounds. A round is two steps, and a step holds four
// weights of each column side by side. The depth runs over taps, and within each over channels. Unsigned weights are
// stored less 128, as their zero points are, and whatever lies beyond the weight is zero.

namespace tenslet::detail {

inline constexpr std::int64_t panel_columns = 32;
inline constexpr std::int64_t step_depth = 4;
inline constexpr std::int64_t round_depth = 2 * step_depth;
inline constexpr std::int64_t step_bytes = step_depth * panel_columns;
inline constexpr std::int64_t round_bytes = 2 * step_bytes;

struct IntegerPanelHeader {
  std::int32_t zero_points[panel_columns];
  /// Of each column's weights, less its zero point each.
  std::int32_t sums[panel_columns];
  /// Added to each column of the result.
  std::int32_t offsets[panel_columns];
};

/// Products of unsigned bytes with some weights fit 16 bits if neither the positive nor the negative weights add up to
/// more than this.
inline constexpr int safe_weight_sum = 128;

/// The hazards of a round. This one says that, in some column, weights 0 and 1 or weights 2 and 3 of a step are unsafe.
constexpr unsigned pair_hazard(int step) { return 1U << static_cast<unsigned>(step); }
/// Such a pair is unsafe together with the same pair of the other step.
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
