#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tenslet/tensor.h"

// The tensor contraction behind tensordot, vecdot and einsum. It picks pairs of operands greedily, and turns each pair
// into a batched matrix product where it can.

namespace tenslet::detail {

/// An einsum label for each axis, in `[0, label_count)`.
using Labels = Shape;
inline constexpr std::size_t label_count = 128;
using LabelSet = std::bitset<label_count>;

/// An operand and its labels, none of which is repeated.
struct Term {
  Tensor tensor;
  Labels labels;
};

LabelSet set_of(const Labels& labels);

/// The product of the terms, summed over every label that is not in `output`, with its axes in that order. The extents
/// under one label are equal or 1, and each label of `output` is in some term.
Tensor contract(std::string_view op, std::vector<Term> terms, const Labels& output);

}  // namespace tenslet::detail
