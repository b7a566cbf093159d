#pragma once

#include "tenslet/creation.h"

namespace tenslet::detail {

/// Drops a parameter's gradient, or replaces it with zeros. One that has none keeps none.
inline void zero_grad(Tensor& parameter, bool set_to_none) {
  parameter.set_grad(set_to_none || !parameter.grad() ? std::nullopt : std::optional(zeros_like(parameter)));
}

}  // namespace tenslet::detail
