#pragma once

#include <string_view>

#include "base/fail.h"
#include "tenslet/nn/losses.h"

namespace tenslet::python {

/// A loss's `reduction` argument.
inline nn::Reduction reduction_named(std::string_view op, std::string_view name) {
  if (name == "mean") return nn::Reduction::mean;
  if (name == "sum") return nn::Reduction::sum;
  if (name == "none") return nn::Reduction::none;
  detail::fail<ArgumentError>(R"({}: expected a reduction of "mean", "sum" or "none", got "{}")", op, name);
}

}  // namespace tenslet::python
