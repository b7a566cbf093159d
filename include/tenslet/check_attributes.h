#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <tuple>

namespace tenslet {

/// For "check_range", which lets an op check the values of a real tensor without reading them on the host. Its result
/// is a rank-0 bool, always true. The kernel throws for the first element in row-major order that is NaN or lies
/// outside `[low, high]`, compared as a double.
struct CheckRangeAttributes {
  enum class Error : std::uint8_t { argument, index, autograd };

  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  /// ArgumentError, IndexError or AutogradError.
  Error error = Error::argument;
  /// The error's text. The element takes the place of the first "{}", if there is one.
  std::string message = "check_range: {} is out of range";

  auto fields() const { return std::tie(low, high, error, message); }
};

}  // namespace tenslet
