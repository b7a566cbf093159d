// The rows of a functor that the compiler vectorises.

#if defined(TENSLET_CPU_ELEMENTWISE_PLAIN_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_ELEMENTWISE_PLAIN_ROWS_INL_H
#undef TENSLET_CPU_ELEMENTWISE_PLAIN_ROWS_INL_H
#else
#define TENSLET_CPU_ELEMENTWISE_PLAIN_ROWS_INL_H
#endif

#include <algorithm>

#include "backends/cpu/elementwise/functor.h"
#include "backends/cpu/simd/portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenslet::detail::HWY_NAMESPACE {

template <class F, class T>
struct PlainRows {
  HWY_FLATTEN static void run(void* output, const void* const* inputs, std::int64_t count, double parameter) {
    // A local copy, which a store of bytes cannot be taken to change.
    const void* rows[F::arity];
    std::copy_n(inputs, F::arity, rows);
    auto* const results = static_cast<InMemory<ResultOf<F, T>>*>(output);
    // The output is either apart from an input or exactly on it, so no element depends on another.
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (std::int64_t index = 0; index < count; ++index) {
      results[index] = evaluate_at<F, T>(rows, index, parameter, std::make_index_sequence<F::arity>());
    }
  }
};

}  // namespace tenslet::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
