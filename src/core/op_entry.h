#pragma once

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "base/dtype_dispatch.h"
#include "core/backend.h"
#include "tenslet/registry.h"

namespace tenslet::detail {

constexpr std::size_t index_of(Target target) { return static_cast<std::size_t>(target); }

/// An op's row in the registry. Calls read `best` without a lock; the rest is guarded by the registry's mutex.
struct OpEntry {
  /// The kernels that run for one target and dtype: on any operands, and on contiguous ones. Either may be null.
  struct Choice {
    std::atomic<const Kernel*> strided = nullptr;
    std::atomic<const Kernel*> contiguous = nullptr;
  };

  /// Throws ArgumentError if the op was never added.
  static const OpEntry& of(const OpDef& op);

  const Choice& choice(Target target, DType dtype) const { return best[index_of(target)][index_of(dtype)]; }

  const OpDef* op = nullptr;
  /// By dtype, for all targets, in the order they were added.
  std::array<std::vector<const Kernel*>, dtype_count> kernels;
  std::string preferred;
  std::array<std::array<Choice, dtype_count>, target_count> best;
  /// By target: whether its backend has been asked for this op's kernels. `offer_new_ops` guards it.
  mutable std::array<bool, target_count> was_offered = {};
};

}  // namespace tenslet::detail
