#pragma once

// src/base is the bottom layer, and knows nothing of tensors. It holds errors (this file), dtype dispatch and casts,
// the allocator, the thread pool, fork-safe locks and the attributes of internal ops. Calls to the operating system are
// in platform/.
//
// `fail<ShapeError>("...", arguments)` formats a message and throws. It is marked cold and is never inlined, so that
// checks add little code to hot paths.

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "tenslet/dtype.h"
#include "tenslet/error.h"
#include "tenslet/scalar.h"
#include "tenslet/shape.h"

namespace tenslet::detail {

/// Formats a message. It is out of line so that only one file compiles {fmt}'s implementation.
std::string format_message(fmt::string_view format, fmt::format_args arguments);

/// Turns our own types into text, and leaves the rest to {fmt}.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_same_v<T, Shape> || std::is_same_v<T, Scalar> || std::is_same_v<T, DType>) {
    return to_string(value);
  } else {
    return value;
  }
}

template <class T>
using Printable = std::remove_cvref_t<decltype(printable(std::declval<const T&>()))>;

template <class... Arguments>
using Format = fmt::format_string<const Printable<Arguments>&...>;

/// `fmt::format`, which also takes shapes, scalars and dtypes.
template <class... Arguments>
std::string text(Format<Arguments...> format, const Arguments&... arguments) {
  const auto render = [&](const auto&... values) { return format_message(format, fmt::make_format_args(values...)); };
  return render(printable(arguments)...);
}

/// Throws `Kind` with a formatted message.
template <class Kind, class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Format<Arguments...> format, const Arguments&... arguments) {
  throw Kind(text<Arguments...>(format, arguments...));
}

}  // namespace tenslet::detail
