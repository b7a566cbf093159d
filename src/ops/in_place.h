#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "layout/view_algebra.h"
#include "tenslet/op.h"
#include "tenslet/shape.h"
#include "tenslet/tensor.h"

// What all in-place writes share. A view's root is the base tensor that it was first taken from, and autograd records a
// write through a view as a write to that root. `op` is the name that starts an error message.

namespace tenslet::detail {

/// A value to be written to elements of `dtype`, as a tensor. Its leading axes of extent 1 are dropped, down to `rank`,
/// as NumPy does. Throws DTypeError if it cannot be converted.
Tensor written_value(std::string_view op, Operand value, DType dtype, std::int64_t rank = max_rank);

/// Whether autograd must record a read-modify-write such as `+=`. Throws AutogradError if it must but cannot.
bool must_record_update(std::string_view op, const Tensor& destination, const Tensor& value);

/// Writes an elementwise op's result over its first input, which is writable and has the result's shape. The tape does
/// not record it.
void apply_in_place(const OpDef& op, const Attributes& attributes, const TensorList& inputs);

/// The layout of a view relative to its root.
ViewLayout region_in_root(const Tensor& tensor);

/// Records a write as a tape node of `op`, which becomes the root's history. The root's views become stale, and rebuild
/// their history from it when they are next used.
void record_write(const Tensor& root, const OpDef& op, const Attributes& attributes, std::span<const Tensor> inputs);

}  // namespace tenslet::detail
