#pragma once

#include <cmath>
#include <cstdint>

#include "base/integer_math.h"
#include "tenslet/nn/normalization_attributes.h"

namespace tenslet::detail {

/// The definition of attention's dropout. Each weight has 16 random bits, which depend on the generator's state and on
/// the weight's position alone, so the backward pass makes them again instead of keeping them.
///
/// A run of 64 keys takes 8 Philox blocks: its first half their first two words, and its second half their last two.
/// Vectors of any width that hold a block in each 64-bit lane can store that order without a shuffle.
struct AttentionDropout {
  static constexpr std::int64_t run_keys = 64;
  static constexpr std::int64_t run_blocks = 8;

  AttentionDropout(const AttentionAttributes& attributes, std::int64_t keys)
      : seed(attributes.seed),
        draw(attributes.draw),
        row_blocks(static_cast<std::uint64_t>(divide_up(keys, run_keys) * run_blocks)),
        threshold(static_cast<std::int32_t>(std::lround(attributes.dropout_p * 65536))),
        factor(attributes.dropout_p < 1 ? 1 / (1 - attributes.dropout_p) : 0) {}

  /// The first block of the run that holds a key. Rows count the queries of the whole batch, in row-major order.
  std::uint64_t first_block(std::int64_t row, std::int64_t key) const {
    return static_cast<std::uint64_t>(row) * row_blocks + static_cast<std::uint64_t>(key / run_keys * run_blocks);
  }

  std::uint64_t seed;
  std::uint64_t draw;
  std::uint64_t row_blocks;
  /// A weight whose bits are less is dropped.
  std::int32_t threshold;
  /// What the other weights are multiplied by.
  double factor;
};

}  // namespace tenslet::detail
