#pragma once

#include <cstddef>
#include <span>

#include "tenslet/kernel_call.h"
#include "tenslet/op_attributes.h"
#include "tenslet/shape.h"

namespace tenslet::detail {

/// The layout of what index tensors select from a source. Each member has an entry for every axis of the selection.
struct Selection {
  Shape shape;
  /// The source's own steps, with 0 along the axes where only the indices move.
  Strides source_strides;
  /// Dense strides in the source's memory order, with the indices' axes in the place of the indexed ones.
  Strides dense_strides;
  /// The indices broadcast to the selection's first this many axes.
  std::size_t index_rank = 0;
};

/// Throws for attributes or indices that do not fit the source. It reads no index.
Selection select_layout(const IndexAttributes& attributes, const TensorSpec& source,
                        std::span<const TensorSpec* const> indices);

/// The same for a ShapeContext or a KernelCall, whose first input is the source and whose last ones are the indices.
template <class Context>
Selection select_layout(const Context& context, const TensorSpec& source, std::size_t first_index) {
  SmallVector<const TensorSpec*, 4> indices;
  for (std::size_t input = first_index; input < context.input_count(); ++input)
    indices.push_back(&context.input(input));
  return select_layout(context.template attributes<IndexAttributes>(), source, indices);
}

/// Reports an index of the tensor numbered `which` that is out of range.
[[noreturn]] void throw_bad_selection(const IndexAttributes& attributes, std::size_t which, const Scalar& index,
                                      std::int64_t extent);

}  // namespace tenslet::detail
