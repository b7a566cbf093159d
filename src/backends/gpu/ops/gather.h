#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/gpu/ops/kernel_table.h"
#include "layout/selection.h"

namespace tenslet::detail::gpu {

/// The unsigned dtype for positions below a count.
inline DType position_dtype(std::int64_t count) { return count <= UINT32_MAX ? DType::uint32 : DType::uint64; }

/// A call's index tensors, checked and combined. Position `p` stands for the source's offset `origin + p * step`.
struct Positions {
  /// The indices are the call's inputs from `first_index` on.
  Positions(const GpuCall& call, const TensorSpec& source, std::size_t first_index, const Selection& selection);

  /// Only the positions in one row can select the same elements. It is absent if there are no indices.
  std::optional<Temporary> matrix;
  /// The axes of the selection that a row covers, in row-major order.
  std::size_t first_row_axis = 0;
  std::size_t past_row_axis = 0;
  /// The matrix's stride along each axis of the selection.
  Strides strides;
  /// The positions are less than this.
  std::int64_t count = 1;
  std::int64_t origin = 0;
  std::int64_t step = 0;
};

}  // namespace tenslet::detail::gpu
