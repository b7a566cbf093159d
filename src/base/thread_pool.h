#pragma once

#include <cstdint>

#include "tenslet/detail/function_ref.h"

namespace tenslet::detail {

using RangeBody = FunctionRef<void(std::int64_t, std::int64_t)>;

/// Calls `body(begin, end)` on disjoint ranges that cover `[0, count)`, none shorter than `grain` but the last. The
/// caller works too. A call from inside a body, or while another thread has the pool, runs inline. Every range is
/// computed in the caller's floating-point mode.
void parallel_for(std::int64_t count, std::int64_t grain, RangeBody body);

/// The count that work is cut for. Unlike `num_threads`, it includes threads that the system has refused to start.
int wanted_threads();

}  // namespace tenslet::detail
