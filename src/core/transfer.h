#pragma once

#include <string_view>

#include "core/backend.h"
#include "tenslet/op.h"
#include "tenslet/tensor.h"

// Moving elements between the host and other devices.

namespace tenslet::detail {

/// The handle and offset of the element whose indices are all zero, in a tensor off the CPU.
DeviceAddress address_of(const Tensor& tensor);

/// The layout of a tensor's copy on another device.
TensorSpec transferred_spec(const TensorSpec& source);

/// For reading: the tensor itself if it is on the CPU, and otherwise a copy there. Nothing is recorded.
Tensor on_host(const Tensor& tensor);

/// `astype` and `to`. It converts on the CPU if either end is there, since the device may lack the other end's dtype.
Tensor converted(const Tensor& tensor, DType dtype, Device device);

/// For an op that computes in float64 whatever its input: the tensor itself if its device has that, and otherwise a
/// copy on the CPU, which counts in `cpu_fallbacks`. It has a gradient.
Tensor where_float64_is(std::string_view op, const Tensor& tensor);

/// Throws an ArgumentError that names `.cpu()` unless the tensor is on the CPU.
void check_on_host(std::string_view op, const Tensor& tensor);

/// Runs an op's CPU kernel on host copies of the operands, copies the outputs back, and counts that in `cpu_fallbacks`.
void run_through_cpu(const OpDef& op, const Attributes& attributes, const TensorList& inputs,
                     const TensorList& outputs);

}  // namespace tenslet::detail
