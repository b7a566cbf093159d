#pragma once

#include <optional>
#include <string_view>

#include "bindings.h"

// What the ways of sharing memory with other libraries have in common.

namespace tenslet::python {

/// Throws AutogradError for a tensor that needs gradients.
void check_needs_no_gradient(std::string_view op, const Tensor& tensor);
/// The same, and ArgumentError for one off the CPU.
void check_exportable(std::string_view op, const Tensor& tensor);

/// Whether another library may write to the tensor's elements.
bool is_writable(const Tensor& tensor);

/// The same memory as a dtype of the same size.
Tensor reinterpreted(const Tensor& tensor, DType dtype);

/// The memory of a contiguous tensor, as one axis of uint8.
Tensor as_bytes(const Tensor& tensor);

/// The memory of an object that has a buffer, as one axis of uint8. It is a copy if the buffer has gaps.
Tensor borrow_bytes(nb::handle object);

/// A tensor from a DLPack capsule, or from an object that makes one. `op` is the name that prefixes an error's message.
Tensor from_dlpack(std::string_view op, nb::handle object, OptionalDevice device, std::optional<bool> copy);

/// The tensor on the device, if one is given. Throws ArgumentError if that takes a copy, and `copy` is false.
Tensor placed(std::string_view op, Tensor tensor, OptionalDevice device, std::optional<bool> copy);

}  // namespace tenslet::python
