#pragma once

#include "backends/cpu/kernel_list.h"
#include "base/fail.h"

// The fused kernels that training adds to a network's forward pass: cross-entropy, which takes logits and classes and
// gives each row's loss or gradient without storing the log-softmax, and dropout, which stores no mask.

namespace tenslet::detail {

void list_reference_training(KernelList& list);
void list_simd_cross_entropy(KernelList& list);
void list_simd_dropout(KernelList& list);

inline void check_class(std::int64_t target, std::int64_t classes) {
  if (target < 0 || target >= classes)
    fail<IndexError>("cross_entropy: class {} is out of range for {} classes", target, classes);
}

}  // namespace tenslet::detail
