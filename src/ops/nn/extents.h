#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/fail.h"
#include "layout/shape.h"
#include "tenslet/nn/extents.h"

namespace tenslet::detail {

/// One value for each of `count` spatial axes. Throws ShapeError, which names `argument`, for a list of another length,
/// or a value that is below `least` or could overflow.
inline Shape per_axis(std::string_view op, std::string_view argument, const nn::Extents& extents, std::size_t count,
                      std::int64_t least) {
  Shape values = extents.values();
  if (values.size() == 1) values.resize(count, values[0]);
  if (values.size() != count) fail<ShapeError>("{}: expected one {} or {}, got {}", op, argument, count, values);
  for (const std::int64_t value : values) {
    if (value < least || value > INT32_MAX)
      fail<ShapeError>("{}: expected a {} from {} to {}, got {}", op, argument, least, INT32_MAX, values);
  }
  return values;
}

}  // namespace tenslet::detail
