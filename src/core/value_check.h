#pragma once

#include <optional>

#include "core/trace.h"

namespace tenslet::detail {

/// A scope for reading values only to validate arguments. Most tracers are bypassed, so that the check stays out of
/// their graphs. A symbolic tracer has no values, and turns each read into a guard of the plan. So read one bool that
/// is the same for all valid arguments, or each input would need its own plan.
class ValueCheck {
 public:
  ValueCheck() {
    if (!is_traced_by(Tracer::Kind::symbolic)) untraced_.emplace();
  }

 private:
  std::optional<Untraced> untraced_;
};

}  // namespace tenslet::detail
