#include "backends/cpu/products/int8/pack.h"

#include <algorithm>
#include <cstring>

#include "layout/loop.h"
#include "layout/packed_integers.h"

namespace tenslet::detail {
namespace {

/// The bytes that are worth handing to another thread.
constexpr std::int64_t grain_bytes = 65536;

using Round = std::int8_t[round_depth][panel_columns];

/// The flags that say which 16-bit sums of this round's products could saturate, for the worst left operand.
unsigned hazards_of(const Round& weights) {
  unsigned hazards = 0;
  for (int pair = 0; pair < step_depth; pair += 2) {
    std::int16_t worst[3] = {};
    for (int column = 0; column < panel_columns; ++column) {
      // The greater of the positive and the negative weights' sums is half of `magnitude + |sum|`.
      const auto magnitude_at = [&](int row) {
        return std::max<std::int16_t>(weights[row][column], static_cast<std::int16_t>(-weights[row][column]));
      };
      const auto widen = [&](std::int16_t& greatest, int magnitude, int sum) {
        greatest = std::max(
            {greatest, static_cast<std::int16_t>(magnitude + sum), static_cast<std::int16_t>(magnitude - sum)});
      };
      const int later = pair + static_cast<int>(step_depth);
      const int first_magnitude = magnitude_at(pair) + magnitude_at(pair + 1);
      const int second_magnitude = magnitude_at(later) + magnitude_at(later + 1);
      const int first_sum = weights[pair][column] + weights[pair + 1][column];
      const int second_sum = weights[later][column] + weights[later + 1][column];
      widen(worst[0], first_magnitude, first_sum);
      widen(worst[1], second_magnitude, second_sum);
      widen(worst[2], first_magnitude + second_magnitude, first_sum + second_sum);
    }
    if (worst[0] > 2 * safe_weight_sum) hazards |= pair_hazard(0);
    if (worst[1] > 2 * safe_weight_sum) hazards |= pair_hazard(1);
    if (worst[2] > 2 * safe_weight_sum) hazards |= round_hazard;
  }
  return hazards;
}

void interleave(const Round& weights, std::int8_t* __restrict to) {
  for (int first = 0; first < round_depth; first += step_depth, to += step_bytes) {
    for (int column = 0; column < panel_columns; ++column) {
      for (int row = 0; row < step_depth; ++row) to[column * step_depth + row] = weights[first + row][column];
    }
  }
}

/// Reads one weight of each of `columns` columns, as signed bytes.
void read_row(const std::uint8_t* from, std::int64_t stride, std::int64_t columns, std::uint8_t flip,
              std::int8_t* __restrict to) {
  if (stride == 1 && columns == panel_columns) {
    for (int column = 0; column < panel_columns; ++column) to[column] = static_cast<std::int8_t>(from[column] ^ flip);
    return;
  }
  for (std::int64_t column = 0; column < columns; ++column)
    to[column] = static_cast<std::int8_t>(from[column * stride] ^ flip);
}

void pack_panel(const RawTensor& weight, const RawTensor& zero_points, const RawTensor* offsets, std::int64_t first,
                std::int64_t columns, std::byte* panel) {
  const IntegerPanelLayout layout(weight.shape);
  const std::uint8_t flip = weight.dtype == DType::uint8 ? 0x80 : 0;
  const std::uint8_t* const source = static_cast<const std::uint8_t*>(weight.data) + first * weight.strides[0];
  LoopAxes depth_axes{{weight.shape[1], {weight.strides[1]}}};
  for (std::size_t axis = weight.shape.size(); axis-- > 2;)
    depth_axes.push_back({weight.shape[axis], {weight.strides[axis]}});

  std::memset(panel, 0, static_cast<std::size_t>(layout.weights));
  std::uint32_t sums[panel_columns] = {};
  Odometer position(depth_axes);
  for (std::int64_t round = 0; round < layout.rounds; ++round) {
    Round weights = {};
    for (std::int64_t row = 0; row < std::min(round_depth, layout.depth - round * round_depth); ++row) {
      read_row(source + position.offset(0), weight.strides[0], columns, flip, weights[row]);
      position.advance();
    }
    for (int column = 0; column < panel_columns; ++column) {
      std::int16_t sum = 0;
      for (const auto& row : weights) sum = static_cast<std::int16_t>(sum + row[column]);
      sums[column] += static_cast<std::uint32_t>(sum);
    }
    panel[IntegerPanelLayout::hazards + round] = static_cast<std::byte>(hazards_of(weights));
    interleave(weights, reinterpret_cast<std::int8_t*>(panel + layout.weights + round * round_bytes));
  }

  IntegerPanelHeader header{};
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::int64_t index = first + column;
    const std::uint8_t zero_point =
        static_cast<const std::uint8_t*>(zero_points.data)[index * column_stride(zero_points)];
    header.zero_points[column] = (zero_point ^ flip ^ 0x80) - 0x80;
    header.sums[column] = static_cast<std::int32_t>(sums[column] - layout.depth * header.zero_points[column]);
    if (offsets != nullptr)
      header.offsets[column] = static_cast<const std::int32_t*>(offsets->data)[index * column_stride(*offsets)];
  }
  std::memcpy(panel, &header, sizeof(header));
}

}  // namespace

void pack_integer_panels(const RawTensor& weight, const RawTensor& zero_points, const RawTensor* offsets,
                         std::int64_t groups, std::byte* packed, const KernelContext& context) {
  const Shape shape = packed_integers_shape(weight.shape, groups);
  const std::int64_t columns = weight.shape[0] / groups;
  context.parallel_for(groups * shape[1], divide_up(grain_bytes, shape[2]), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t panel = begin; panel < end; ++panel) {
      const std::int64_t first = panel % shape[1] * panel_columns;
      pack_panel(weight, zero_points, offsets, panel / shape[1] * columns + first,
                 std::min(panel_columns, columns - first), packed + panel * shape[2]);
    }
  });
}

}  // namespace tenslet::detail
