#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "tenslet/kernel_call.h"
#include "tenslet/op_attributes.h"
#include "tenslet/shape.h"

namespace tenslet::detail {

/// The layout of the result of advanced indexing (by index tensors). The shape and strides are per axis of that result.
struct Selection {
  Shape shape;
  /// The source's strides, with 0 along the axes that come from the index tensors.
  Strides source_strides;
  /// Dense strides in the source's memory order, with the indices' axes in the place of the indexed ones.
  Strides dense_strides;
  /// The index tensors broadcast against the first `index_rank` axes of the result.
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

/// The words for an out-of-range value in index tensor number `which`.
std::string bad_selection_message(const IndexAttributes& attributes, std::size_t which, std::string_view index,
                                  std::string_view extent);

/// Throws an IndexError with those words.
[[noreturn]] void throw_bad_selection(const IndexAttributes& attributes, std::size_t which, const Scalar& index,
                                      std::int64_t extent);

}  // namespace tenslet::detail
