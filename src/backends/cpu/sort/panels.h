#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/sort/lines.h"
#include "tenslet/detail/function_ref.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// Whole lines of the input, and room for as many of the output, which are laid out alike but may be shorter.
struct Panel {
  const std::byte* input;
  std::byte* output;
  Lines lines;
};

/// Cuts a call's input and output into panels of lines along an axis, staging whichever is not dense, and shares them
/// between threads. Many short lines are transposed into columns, so that a sorting network does one in each lane.
void for_each_panel(const KernelCall& call, std::int64_t axis, FunctionRef<void(const Panel&)> body);

}  // namespace tenslet::detail
