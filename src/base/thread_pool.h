#pragma once

// The thread pool that runs kernels. `parallel_for` gives each thread the same share of the range on every call, for
// cache locality, and a thread that finishes early steals work from the others. Idle workers spin briefly and then
// sleep. The pool starts on first use, and starts afresh in a forked child.

#include <cstdint>

#include "tenslet/detail/function_ref.h"

namespace tenslet::detail {

using RangeBody = FunctionRef<void(std::int64_t, std::int64_t)>;

/// Calls `body(begin, end)` on disjoint ranges that cover `[0, count)`, none shorter than `grain` except the last. The
/// calling thread takes part. A nested call, or one made while another thread is using the pool, runs serially. Workers
/// use the caller's floating-point mode.
void parallel_for(std::int64_t count, std::int64_t grain, RangeBody body);

/// The thread count that work is partitioned for. Unlike `num_threads`, it includes threads that failed to start.
int wanted_threads();

}  // namespace tenslet::detail
