#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/gpu/ops/kernel_table.h"

namespace tenslet::detail::gpu {

/// Declares SEED and DRAW of kernels/philox.cl. They follow the counter at position `counter`, if the call has that
/// many inputs. RandomAttributes gives the rule.
inline Launch& add_draw(Launch& launch, const GpuCall& call, std::size_t counter, std::uint64_t seed,
                        std::uint64_t draw) {
  const bool has_counter = counter < call.input_count();
  launch.constant("HAS_COUNTER", has_counter).number("given_draw", draw, DType::uint64);
  if (!has_counter) return launch.number("given_seed", seed, DType::uint64);
  return launch.input("counter", call.input(counter)).index("counter_step", call.input(counter).strides[0]);
}

}  // namespace tenslet::detail::gpu
