#pragma once

#include <cstdint>
#include <string>

#include "onnx/export/builder.h"
#include "onnx/export/trace.h"

// One graph for every batch size, from what the function did at some size and at the next. Whatever differs between the
// two is taken to be linear in the size, and a third, distant size has to bear that out.

namespace tenslet::detail::exporting {

/// Makes both traces compute the constants that differ between them. Throws ArgumentError unless they ran the same ops.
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
