#pragma once

#include <cstddef>
#include <string_view>

namespace tenslet::detail::onnx {

/// The names of some operators, with a space between each and the next.
struct NameList {
  constexpr bool contains(std::string_view name) const {
    for (std::size_t at = names.find(name); at != std::string_view::npos; at = names.find(name, at + 1)) {
      const std::size_t end = at + name.size();
      if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) return true;
    }
    return false;
  }

  std::string_view names;
};

/// Those whose result has the shape that all their inputs broadcast to.
inline constexpr NameList broadcasting_operators{
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
    "Mod Mul Or Pow Sub Sum Where Xor"};

}  // namespace tenslet::detail::onnx
