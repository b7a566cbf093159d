#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/copy/plane.h"
#include "base/integer_math.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

inline constexpr std::int64_t chunk_elements = 512;

/// Fills a row-major output in parallel. `generate(values, first, count)` computes at least `count` values of `T` from
/// element `first` on, which is a multiple of `chunk_elements`, and they are converted to the output's dtype.
template <class T, class Generate>
void generate_chunks(const KernelCall& call, Generate generate) {
  const RawTensor& output = call.output();
  const std::int64_t size = output.size();
  call.context().parallel_for(divide_up(size, chunk_elements), 16, [&](std::int64_t begin, std::int64_t end) {
    alignas(64) T values[chunk_elements];
    for (std::int64_t first = begin * chunk_elements; begin < end; ++begin, first += chunk_elements) {
      const std::int64_t count = std::min(chunk_elements, size - first);
      generate(values, first, count);
      convert_row(element_at(output, first), output.dtype, values, dtype_of<T>, count);
    }
  });
}

}  // namespace tenslet::detail
