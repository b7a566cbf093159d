#pragma once

#include <string_view>

#include "backends/gpu/runtime/launch.h"

namespace tenslet::detail::gpu {

/// The rows of a matrix of uint32 or uint64, each in stable, ascending order.
struct SortedRows {
  /// `op` starts the ShapeError for rows of 2^32 elements or more.
  SortedRows(std::string_view op, const DeviceOperand& matrix);

  Temporary keys;
  /// Where each key was in its row, as uint32.
  Temporary positions;
};

}  // namespace tenslet::detail::gpu
