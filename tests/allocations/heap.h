#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

// This program's heap, which counts its allocations and can refuse them.

namespace tenslet::testing {

inline constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

inline std::atomic<std::int64_t> allocations = 0;
/// Every allocation from this one on fails.
inline std::atomic<std::int64_t> first_refused = never;
/// So does any of more bytes than this.
inline std::atomic<std::int64_t> largest_allowed = never;

}  // namespace tenslet::testing
