#pragma once

#include <cstdint>

#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// A stable argsort by counting sort, in two passes, for a line with few distinct keys, such as labels or bytes. With
/// too many it returns false, usually after reading only a few hundred.
template <class Key>
bool sort_positions_by_counting(std::int64_t* positions, const Key* keys, std::int64_t length,
                                const KernelContext& context);

}  // namespace tenslet::detail
