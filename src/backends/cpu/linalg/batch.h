#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "backends/cpu/copy/plane.h"
#include "layout/loop.h"
#include "tenslet/detail/function_ref.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail {

/// The matrices of one call, in row-major order over the batch axes. Every input is a batch of matrices, and an output
/// is one of matrices, vectors or numbers, which are seen as matrices of one row.
class Batch {
 public:
  /// The matrices at one position.
  struct Item {
    std::array<Plane, 2> inputs;
    std::array<Plane, 3> outputs;
  };

  /// Computes one item. It returns false if the first input has no such result, as a singular matrix has no inverse.
  using ItemWork = FunctionRef<bool(const Item&)>;
  /// Runs an ItemWork on each item in one thread's share of the batch.
  using Share = FunctionRef<void(ItemWork)>;

  explicit Batch(const KernelCall& call);

  /// The extents of the first input's matrices.
  std::int64_t rows() const { return call_.input().shape[call_.input().shape.size() - 2]; }
  std::int64_t columns() const { return call_.input().shape.back(); }

  /// Calls `worker` for each share, so that it can set up its memory once. If a step fails, this throws an
  /// ArgumentError that names the first matrix to do so: "`op`: expected `expectation`, got ...".
  void run(std::string_view op, std::string_view expectation, FunctionRef<void(Share)> worker) const;

 private:
  Item item_at(const Odometer& inputs, std::int64_t position) const;
  [[noreturn]] void fail_at(std::string_view op, std::string_view expectation, std::int64_t position) const;

  const KernelCall& call_;
  Shape shape_;
  /// The inputs' strides along the batch.
  LoopAxes axes_;
  Item origin_{};
  std::array<std::int64_t, 3> output_bytes_{};
};

}  // namespace tenslet::detail
