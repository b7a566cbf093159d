#pragma once

#include <cstddef>
#include <cstdint>

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// A random op's attributes, with the seed and the draw that it is to use: those of the counter at position `input`,
/// if the call has that many inputs. RandomAttributes gives the rule.
template <class Settings>
Settings with_counter(const KernelCall& call, std::size_t input) {
  Settings attributes = call.attributes<Settings>();
  if (input < call.input_count()) {
    const RawTensor& counter = call.input(input);
    const auto* const words = static_cast<const std::uint64_t*>(counter.data);
    attributes.seed = words[0];
    attributes.draw += words[counter.strides[0]];
  }
  return attributes;
}

}  // namespace tenslet::detail
