#pragma once

#include <optional>

#include "core/trace.h"

namespace tenslet::detail {

/// Marks reads that only check arguments, and steer nothing. A tracer that follows views runs on real tensors, so the
/// check is made behind its back, and stays out of its graph.
class ValueCheck {
 public:
  ValueCheck() {
    if (active_tracer != nullptr && active_tracer->sees_views()) untraced_.emplace();
  }

 private:
  std::optional<Untraced> untraced_;
};

}  // namespace tenslet::detail
