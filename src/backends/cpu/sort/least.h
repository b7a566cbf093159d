#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/sort/keys.h"

namespace tenslet::detail {

/// Whether `find_least` is faster than sorting the whole line.
constexpr bool is_worth_filtering(std::int64_t count, std::int64_t length) { return 8 * (count + 16) <= length; }

/// The first `count` of the positions that sort a contiguous line stably, found in one pass over it.
template <class Key>
void find_least(std::int64_t* positions, std::int64_t count, const Ordering& ordering, const std::byte* line,
                std::int64_t length, const KernelContext& context);

}  // namespace tenslet::detail
