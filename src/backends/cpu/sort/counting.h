#pragma once

#include <cstdint>

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// Finds the positions that sort a line stably, in two passes, if it has few distinct keys, as labels and bytes do.
/// Otherwise it returns false, which for most data takes a few hundred keys.
template <class Key>
bool sort_positions_by_counting(std::int64_t* positions, const Key* keys, std::int64_t length,
                                const KernelContext& context);

}  // namespace tenslet::detail
