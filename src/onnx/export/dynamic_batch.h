#pragma once

#include <cstdint>
#include <string>

#include "onnx/export/translation.h"

// Makes one graph that takes any batch size, from traces at the sizes n and n + 1. A constant that differs between the
// two, such as a shape, is assumed to be linear in the size, and becomes nodes that compute it from the input's shape.
// A trace at a third, distant size checks the assumption.

namespace tenslet::detail::exporting {

/// Undoes constant folding for the values that differ between the two traces, so that both export the ops that compute
/// them. Throws ArgumentError unless the traces ran the same ops.
void unfold_differences(Trace& trace, Trace& next);

/// Where a graph finds its batch size, and what that was in the first trace and in the distant one.
struct BatchSource {
  std::string input;
  std::int64_t axis = 0;
  std::int64_t size = 0;
  std::int64_t distant_size = 0;
};

/// Replaces the constants of the builder's graph that differ in `next` by nodes that compute them, and declares the
/// extents that differ as dynamic. Throws ArgumentError if the graphs differ in any other way, or if those nodes would
/// not give the constants of `distant`.
void generalize(Builder& builder, const onnx::Graph& next, const onnx::Graph& distant, const BatchSource& batch);

}  // namespace tenslet::detail::exporting
