#pragma once

#include "tenslet/op.h"

namespace tenslet::detail {

/// Reads what a shape rule has declared.
struct ShapeAccess {
  static auto& outputs(ShapeContext& context) { return context.outputs_; }

  /// The dtype that the kernel is looked up under.
  static DType kernel_dtype(const ShapeContext& context, DType first_output) {
    return context.promoted_.value_or(context.inputs_.empty() ? first_output : context.inputs_[0]->dtype);
  }

  /// The dtype in which a kernel that does not convert expects an input.
  static DType input_dtype(const ShapeContext& context, std::size_t input) {
    const DType own = context.inputs_[input]->dtype;
    return context.unpromoted_input_ == input ? own : context.promoted_.value_or(own);
  }
};

}  // namespace tenslet::detail
