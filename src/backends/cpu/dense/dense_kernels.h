#pragma once

#include "backends/cpu/kernel_list.h"
#include "base/fail.h"

namespace tenslet::detail {

void list_reference_dense(KernelList& list);
void list_simd_dense(KernelList& list);
void list_simd_dropout(KernelList& list);

inline void check_class(std::int64_t target, std::int64_t classes) {
  if (target < 0 || target >= classes)
    fail<IndexError>("cross_entropy: class {} is out of range for {} classes", target, classes);
}

}  // namespace tenslet::detail
