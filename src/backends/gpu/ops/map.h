#pragma once

#include <span>

#include "backends/gpu/runtime/launch.h"

// Runs an elementwise formula over operands with any strides.

namespace tenslet::detail::gpu {

struct MapInput {
  const DeviceOperand* operand;
  /// The dtype whose values the formula takes.
  DType dtype;
};

/// A number that the formula reads as `parameter0`, `parameter1` and so on.
struct MapParameter {
  double value;
  DType dtype;
};

/// Sets each element of the output, which may be one of the inputs, to the formula of the inputs' broadcast elements.
/// The formula gives values of `result`, which are converted to the output's dtype.
void map(const Code& formula, std::span<const MapInput> inputs, std::span<const MapParameter> parameters,
         const DeviceOperand& output, DType result);

/// An operand's elements as unsigned integers, so that all dtypes of one width share a kernel, and NaNs keep their
/// bits.
DeviceOperand as_bits(DeviceOperand operand);

/// Broadcasts, and converts as `astype` does.
void copy(const DeviceOperand& destination, const DeviceOperand& source);
void fill(const DeviceOperand& destination, const Scalar& value);

}  // namespace tenslet::detail::gpu
