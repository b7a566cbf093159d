#include "backends/cpu/elementwise/arithmetic_functors.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/arithmetic_rows.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/elementwise/plain_rows-inl.h"

#if HWY_ONCE
void tenslet::detail::list_arithmetic_rows(RowKernelList& list) {
  list_rows<TENSLET_EACH_TARGET(PlainRows)>(functors::ArithmeticFunctors(), list);
}
#endif
