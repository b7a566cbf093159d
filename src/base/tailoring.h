#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "tenslet/dtype.h"

// What a tailored build keeps; the whole library keeps everything. Code is left out by cutting the references to it,
// after which the compiler and the linker drop it.

#ifdef TENSLET_TAILORED
#include "tailored_choices.h"  // cmake/Tailor.cmake writes it.
#else
namespace tenslet::detail::tailored {
inline constexpr bool is_tailored = false;
inline constexpr bool keeps_paddle = true;
inline constexpr std::string_view operators;
inline constexpr std::string_view ops;
inline constexpr std::uint32_t dtypes = ~0U;
}  // namespace tenslet::detail::tailored
#endif

namespace tenslet::detail {

using tailored::is_tailored;
using tailored::keeps_paddle;

/// Whether a word is among some that each end with a space.
constexpr bool has_word(std::string_view words, std::string_view word) {
  for (; !words.empty(); words.remove_prefix(words.find(' ') + 1)) {
    if (words.substr(0, words.find(' ')) == word) return true;
  }
  return false;
}

/// For an ONNX operator, such as "Conv".
constexpr bool keeps_operator(std::string_view name) { return !is_tailored || has_word(tailored::operators, name); }

/// For an op of the registry, such as "conv".
constexpr bool keeps_op(std::string_view name) { return !is_tailored || has_word(tailored::ops, name); }

constexpr bool keeps_dtype(DType dtype) {
  return !is_tailored || ((tailored::dtypes >> static_cast<unsigned>(dtype)) & 1U) != 0;
}

/// Elementwise ops and conversions always keep float64, in which constants are folded.
constexpr bool keeps_rows_of(DType dtype) { return keeps_dtype(dtype) || dtype == DType::float64; }

inline constexpr bool keeps_float64 = keeps_dtype(DType::float64);
inline constexpr bool keeps_complex = keeps_dtype(DType::complex64) || keeps_dtype(DType::complex128);

/// The code if one of the ops that use it is kept, and otherwise null.
template <class Code>
consteval Code if_kept(std::initializer_list<std::string_view> ops, Code code) {
  for (const std::string_view op : ops) {
    if (keeps_op(op)) return code;
  }
  return {};
}

/// The code in the whole library, and null in a tailored one.
template <class Code>
consteval Code unless_tailored(Code code) {
  return is_tailored ? Code{} : code;
}

}  // namespace tenslet::detail
