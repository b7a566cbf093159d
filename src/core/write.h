#pragma once

#include <string_view>

#include "tenslet/tensor.h"

// The rules that every write obeys. `op` is the name that prefixes an error's message.

namespace tenslet::detail {

/// Throws if the memory is read-only, or if the tensor's elements overlap each other.
void check_writable(std::string_view op, const Tensor& destination);

/// Throws AutogradError if this thread is recording and the tensor, or the one that it is a view of, needs gradients:
/// for access that the tape cannot follow.
void check_not_recorded(std::string_view op, const Tensor& tensor);

/// The address for a typed view or a span. Taking it `for_writing` counts as a write.
void* typed_address(std::string_view op, const Tensor& tensor, bool for_writing);

}  // namespace tenslet::detail
