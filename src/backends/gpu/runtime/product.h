#pragma once

#include <cstdint>

#include "backends/gpu/runtime/walk.h"
#include "core/backend.h"

// A batch of matrix products, as the shared kernels and NVIDIA's library both take it.

namespace tenslet::detail::gpu {

/// Each product is of `rows` by `depth` and `depth` by `columns`.
struct ProductSize {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;
};

/// The operand gives the dtype and the address, but not the shape.
struct Matrices {
  Matrices transposed() const { return {operand, column_step, row_step}; }

  const DeviceOperand* operand = nullptr;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
};

/// `result = left * right + bias`.
struct Product {
  /// The order of the strides in `batch`.
  enum Role : std::uint8_t { left_role, right_role, result_role };

  ProductSize size;
  Matrices left;
  Matrices right;
  Matrices result;
  /// One row, or no operand.
  Matrices bias;
  Walk batch{3};
};

}  // namespace tenslet::detail::gpu
