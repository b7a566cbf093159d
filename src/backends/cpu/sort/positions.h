#pragma once

#include <cstdint>

#include "backends/cpu/sort/lines.h"

namespace tenslet::detail {

/// For each line of int32 or int64 keys, the positions that sort it stably, laid out as the keys are.
template <class Key>
void sort_positions(std::int64_t* positions, const Key* keys, const Lines& lines, const KernelContext& context);

}  // namespace tenslet::detail
