#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tenslet/dtype.h"

namespace tenslet::detail {

/// An address or a distance in bytes. It is unsigned so that sums may wrap: a patch's corner can lie far out in the
/// padding, where a pointer would be invalid.
using Offset = std::uintptr_t;

inline Offset as_offset(const void* pointer) { return reinterpret_cast<Offset>(pointer); }

/// The indices from `begin` up to `end`.
struct Span {
  std::int64_t begin;
  std::int64_t end;

  std::int64_t size() const { return end - begin; }
  bool operator==(const Span&) const = default;
};

/// Rows of contiguous elements, each at its own distance from an origin.
struct Rows {
  Offset origin;
  const Offset* offsets;
};

/// One implicit GEMM: `c[row] = sum(a[row, k] * b[k])` over the `k` in `spans`, where `a[row, k]` lies at
/// `a.origin + a.offsets[row] + a_depth[k]`. With pixels as the rows and the filter's elements as the depth it is a
/// convolution, and the other way round it is the gradient of the weights. The spans skip the padding.
struct PatchProduct {
  Rows a;
  const Offset* a_depth;
  std::span<const Span> spans;
  Rows c;
  std::int64_t rows;
  std::int64_t columns;
  /// The sums start from what `c` holds, and the bias is ignored.
  bool accumulate;
  /// A row of `columns` elements, or null.
  const std::byte* bias;
};

/// A packed right operand: panels of `width` columns. Each is row-major, and the last is padded to whole vectors.
struct Panels {
  std::byte* data;
  std::int64_t rows;
  std::int64_t width;
};

/// A list of cache lines that the microkernel prefetches, one at each step along the depth. It may read past `end` by
/// as many entries as the panels have rows.
struct Lookahead {
  const Offset* next = nullptr;
  const Offset* end = nullptr;
};

/// The convolution microkernels for one dtype and SIMD target.
struct ConvKernels {
  /// The dtype that they compute in: float32 for the 16-bit floats too.
  DType lane;
  std::int64_t vector_lanes;
  /// The most vectors in a panel's row.
  std::int64_t panel_vectors;
  void (*multiply)(const PatchProduct& product, const Panels& b, Lookahead& lookahead);
  /// The depthwise form, in which `a[row, k]` is a row of `columns` elements too, and is multiplied elementwise.
  void (*multiply_by_channel)(const PatchProduct& product, const Rows& b);
  void (*pack)(const Panels& to, const Rows& from, std::int64_t columns);
  /// Adds `count` rows to `to`, in order.
  void (*add_rows)(std::byte* to, const Rows& from, std::int64_t count, std::int64_t columns);
};

/// The microkernels for the SIMD target in use.
ConvKernels find_conv_kernels(DType dtype);

}  // namespace tenslet::detail
