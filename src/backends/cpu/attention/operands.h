#pragma once

#include <cstdint>

#include "backends/cpu/generate/counter.h"
#include "base/fail.h"
#include "tenslet/kernel_call.h"
#include "tenslet/nn/normalization_attributes.h"

// Attention's optional inputs, as the reference kernels and the tuned ones both read them.

namespace tenslet::detail {

/// The attributes, with the seed and the draw of the counter if there is one.
inline AttentionAttributes attention_attributes(const KernelCall& call) {
  const auto& attributes = call.attributes<AttentionAttributes>();
  return attributes.has_counter ? with_counter<AttentionAttributes>(call, attributes.counter_input()) : attributes;
}

/// How many keys are valid for the head at `index` along the result's leading axes. Throws IndexError for a count that
/// is negative, or greater than the number of keys.
inline std::int64_t valid_keys(const KernelCall& call, const Shape& index) {
  const auto& attributes = call.attributes<AttentionAttributes>();
  const std::int64_t keys = call.input(1).shape.end()[-2];
  if (!attributes.has_key_count) return keys;
  const RawTensor& counts = call.input(attributes.key_count_input());
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < counts.shape.size(); ++axis) {
    if (counts.shape[axis] != 1) offset += index[index.size() - counts.shape.size() + axis] * counts.strides[axis];
  }
  const Scalar count =
      Scalar::load(counts.dtype, static_cast<std::byte*>(counts.data) + offset * itemsize(counts.dtype));
  if (count.as<std::uint64_t>() > static_cast<std::uint64_t>(keys))
    fail<IndexError>("scaled_dot_product_attention: expected a key_count from 0 to {}, got {}", keys, count);
  return count.as<std::int64_t>();
}

}  // namespace tenslet::detail
