#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tenslet/detail/function_ref.h"

// JSON, read as a stream of values, so that no tree is built of what a file may hold.

namespace tenslet::detail {

struct JsonValue {
  /// An object or an array comes before what it holds. A count is an integer from 0 to 2^63 - 1.
  enum class Kind : std::uint8_t { object, array, string, count, null, other };

  Kind kind = Kind::other;
  /// The keys that lead to the value from the top. An array adds an empty one.
  std::span<const std::string> path = {};
  std::string_view string = {};
  std::int64_t count = 0;
};

/// Visits each value in order. Throws FormatError, which opens with `origin`, for bad syntax, a key that an object has
/// twice, or nesting more than 64 deep.
void read_json(std::string_view origin, std::string_view json, FunctionRef<void(const JsonValue&)> visit);

/// A string in JSON's syntax. It must be UTF-8.
std::string json_string(std::string_view text);

}  // namespace tenslet::detail
