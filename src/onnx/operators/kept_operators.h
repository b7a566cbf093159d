#pragma once

#include <algorithm>
#include <array>

#include "base/tailoring.h"
#include "onnx/operators/operator.h"

namespace tenslet::detail::onnx {

/// The rows of a family's table that a tailored build keeps. The file that cmake/Tailor.cmake writes for the family
/// refers to these alone.
template <const auto& table>
inline constexpr auto kept_operators = [] {
  constexpr auto is_kept = [](const Operator& each) { return keeps_operator(each.name); };
  std::array<Operator, static_cast<std::size_t>(std::ranges::count_if(table, is_kept))> kept{};
  std::ranges::copy_if(table, kept.begin(), is_kept);
  return kept;
}();

}  // namespace tenslet::detail::onnx
