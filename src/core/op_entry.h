#pragma once

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "base/dtype_dispatch.h"
#include "tenslet/registry.h"

namespace tenslet::detail {

/// An op's row in the registry. Calls read `best` without a lock; the rest is guarded by the registry's mutex.
struct OpEntry {
  /// The kernels that run for one target and dtype: on any operands, and on contiguous ones. Either may be null.
  struct Choice {
    std::atomic<const Kernel*> strided = nullptr;
    std::atomic<const Kernel*> contiguous = nullptr;
  };

  /// Throws ArgumentError if the op was never added.
  static const OpEntry& of(const OpDef& op);

  const OpDef* op = nullptr;
  /// In the order they were added.
  std::array<std::vector<const Kernel*>, dtype_count> kernels;
  std::string preferred;
  /// By dtype, for the CPU. Another target adds a dimension here.
  std::array<Choice, dtype_count> best;
};

}  // namespace tenslet::detail
