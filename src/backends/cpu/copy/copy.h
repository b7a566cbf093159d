#pragma once

#include "tenslet/kernel_call.h"
#include "tenslet/scalar.h"

// Strided copies: any layout and dtype in, any layout and dtype out. They are the kernels of "copy", "concat" and
// "pad", and they are also how every other kernel stages an awkward operand into contiguous rows in the cache, so that
// its own SIMD loop is written once.
//
// copy.cpp cuts a copy into cache tiles for the threads, plane.h copies one tile, move.cpp rearranges elements
// (transposes, interleaving, reversal) by their size alone, and convert.cpp casts contiguous rows.

namespace tenslet::detail {

/// Broadcasts and converts `from` into `to`, tile by tile and in parallel. The two must not overlap.
void copy_tensor(const RawTensor& to, const RawTensor& from, const KernelContext& context);

void fill_tensor(const RawTensor& to, const Scalar& value, const KernelContext& context);

/// A row-major working copy of a tensor in another dtype, or the tensor itself if it is that already.
class RowMajor {
 public:
  /// Copies the elements in only if `load` is set.
  RowMajor(const RawTensor& tensor, DType dtype, const KernelContext& context, bool load = true);

  const RawTensor& raw() const { return raw_; }

  /// Copies the elements back, if this is a copy.
  void store(const KernelContext& context) const;

 private:
  const RawTensor& original_;
  bool is_copy_;
  Scratch memory_;
  RawTensor raw_;
};

}  // namespace tenslet::detail
