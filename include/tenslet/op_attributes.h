#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "tenslet/dtype.h"
#include "tenslet/modes.h"
#include "tenslet/scalar.h"
#include "tenslet/shape.h"

// The attributes of the built-in ops that have kernels. They are needed only to run such a kernel directly, or to
// replace one. Axes may be negative.

namespace tenslet {

/// For "copy".
struct CopyAttributes {
  /// The input's dtype, if absent.
  std::optional<DType> dtype = std::nullopt;
  /// Row-major, rather than in the input's memory order.
  bool row_major = true;

  auto fields() const { return std::tie(dtype, row_major); }
};

/// For "leaky_relu" (the slope) and "elu" (alpha).
struct ParameterAttributes {
  double value = 0;

  auto fields() const { return std::tie(value); }
};

/// For every reduction.
struct ReduceAttributes {
  /// Every axis, if absent.
  std::optional<Axes> axes = std::nullopt;
  bool keepdims = false;
  /// For "var" and "std".
  double correction = 0;

  auto fields() const { return std::tie(axes, keepdims, correction); }
};

/// For "softmax", "log_softmax", "cumulative_sum", "cumulative_prod" and "concat".
struct AxisAttributes {
  std::int64_t axis = 0;

  auto fields() const { return std::tie(axis); }
};

/// For "gather", whose inputs are the source and then an index tensor for each of `axes`, and for "scatter" and
/// "scatter_add", whose inputs are the source, the values and the index tensors.
struct IndexAttributes {
  Axes axes = {0};
  /// Where the broadcast index axes go in the result, among the source's unindexed axes. If absent, the op acts as
  /// `take_along_axis`: there is one index tensor, with the source's rank.
  std::optional<std::int64_t> position = 0;
  /// For error messages: the public function's name and, if they differ from `axes`, the axes as the user gave them.
  std::string caller = "gather";
  Axes caller_axes = {};
  auto fields() const { return std::tie(axes, position, caller, caller_axes); }
};

/// For "nonzero" and "masked_select": how many of the mask's elements are true.
struct CountAttributes {
  std::int64_t count = 0;
  auto fields() const { return std::tie(count); }
};

/// For "pad". `before` and `after` have an entry for each axis.
struct PadAttributes {
  Shape before = {};
  Shape after = {};
  PadMode mode = PadMode::constant;
  Scalar value = 0;

  auto fields() const { return std::tie(before, after, mode, value); }
};

/// For "scatter_strided", the adjoint of a view: it adds its input into a vector of `size` zeros, each element at the
/// position that `strides` and `offset` give it.
struct ScatterStridedAttributes {
  Strides strides = {};
  std::int64_t offset = 0;
  std::int64_t size = 0;

  auto fields() const { return std::tie(strides, offset, size); }
};

/// For "shape".
struct ShapeAttributes {
  DType dtype = DType::int32;

  auto fields() const { return std::tie(dtype); }
};

/// For "arange": element `i` is `start + i * step`, computed in 64 bits, as integers if both are.
struct ArangeAttributes {
  Scalar start = 0;
  Scalar step = 1;
  std::int64_t count = 0;
  DType dtype = DType::int64;

  auto fields() const { return std::tie(start, step, count, dtype); }
};

/// For "uniform" (from `first` up to `second`), "normal" (mean `first`, deviation `second`), "integers" (from `first`
/// to `second`, both included) and "permutation".
///
/// `seed` and `draw` are the generator's state. A random op may take it as one more input instead, the *counter*: a
/// uint64 tensor `[seed, draw]`. Its seed replaces the attribute, and its draw is added to the attribute, so one
/// counter serves every random op of a compiled plan. The same seed and draw give the same bits either way.
struct RandomAttributes {
  Shape shape = {};
  DType dtype = DType::float32;
  Scalar first = 0;
  Scalar second = 1;
  std::uint64_t seed = 0;
  std::uint64_t draw = 0;

  auto fields() const { return std::tie(shape, dtype, first, second, seed, draw); }
};

}  // namespace tenslet
