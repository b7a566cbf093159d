#pragma once

#include <optional>

#include "core/trace.h"

namespace tenslet::detail {

/// Marks reads that only check arguments, and steer nothing. Under a tracer whose tensors can be given values, the
/// check is made behind its back, and stays out of its graph. Under a symbolic one each read becomes a guard of the
/// plan, so a check reads a bool that is the same for all good arguments.
class ValueCheck {
 public:
  ValueCheck() {
    if (!is_traced_by(Tracer::Kind::symbolic)) untraced_.emplace();
  }

 private:
  std::optional<Untraced> untraced_;
};

}  // namespace tenslet::detail
