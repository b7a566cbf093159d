#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "backends/gpu/runtime/launch.h"

// For kernels that give each thread a few points of a walk.

namespace tenslet::detail::gpu {

/// Enough groups to fill a large GPU once. A smaller job gains more from threads than from work for each.
inline constexpr std::int64_t filling_groups = 1024;

/// The least power of two that holds a count.
inline std::int64_t power_for(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count));
}

/// Whether the job takes a launch's latency whatever its accesses are.
inline bool is_small_job(const Walk& walk) { return walk.count() < 16384; }

/// Pads a small job's walk to the rank that such jobs share, so that they need one compiled kernel.
Walk& share_rank(Walk& walk);

/// Makes each point of a walk a pack of adjacent elements, and returns their count: a power of two that divides `most`.
/// The first `packed` operands must be contiguous within a pack, and the rest constant. `tensors` must be aligned.
/// A small job gets packs of 1, and a shared rank.
std::int64_t take_packs(Walk& walk, std::size_t packed, std::initializer_list<const DeviceOperand*> tensors,
                        std::int64_t most);

/// How many points a thread takes, so that a job that fills the device has several loads in flight for each.
std::int64_t repeat_for(const Walk& walk);

/// Defines EACH(M) as M(0) M(1) and so on, for a count of at most `max_rank`.
const Code& each_of(std::size_t count);

/// A tensor's strides when it is broadcast against the first `rank` axes of a shape that has `all` of them.
Strides leading_strides(const TensorSpec& tensor, std::size_t rank, std::size_t all);

/// Whether two operands of one shape have each element at the same address.
bool same_place(const DeviceOperand& first, const DeviceOperand& second);

}  // namespace tenslet::detail::gpu
