#pragma once

#include <string>

#include "base/fail.h"
#include "tenslet/check_attributes.h"
#include "tenslet/scalar.h"

namespace tenslet::detail {

/// Throws the error of a "check_range" kernel that has found `value`.
[[noreturn]] inline void throw_out_of_range(const CheckRangeAttributes& range, const Scalar& value) {
  std::string message = range.message;
  if (const std::size_t place = message.find("{}"); place != std::string::npos)
    message.replace(place, 2, to_string(value));
  if (range.error == CheckRangeAttributes::Error::index) fail<IndexError>("{}", message);
  if (range.error == CheckRangeAttributes::Error::autograd) fail<AutogradError>("{}", message);
  fail<ArgumentError>("{}", message);
}

}  // namespace tenslet::detail
