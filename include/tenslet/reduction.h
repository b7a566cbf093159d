#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/tensor.h"

// Reductions and scans over any axes: `sum(x)`, `sum(x, 0)`, `sum(x, {0, 2}, {.keepdims = true})`. An axis out of range
// or given twice is an IndexError. Floats accumulate in blocks, in float32 or wider, and the result's bits do not
// depend on the thread count. The extrema, their positions and softmax refuse complex numbers, whose variance and norm
// are real.

namespace tenslet {

struct ReduceOptions {
  /// Keeps each reduced axis, with extent 1.
  bool keepdims = false;
};

struct SumOptions {
  bool keepdims = false;
  /// The dtype that the elements are converted to first, and of the result. By default, floats keep theirs, unsigned
  /// integers give uint64, and bools and signed integers give int64.
  std::optional<DType> dtype = std::nullopt;
};

/// The sum; 0 for no elements.
Tensor sum(const Tensor& x, const AxisSelection& axes = all_axes, const SumOptions& options = {});
/// The product; 1 for no elements.
Tensor prod(const Tensor& x, const AxisSelection& axes = all_axes, const SumOptions& options = {});
/// The mean; NaN for no elements. Here and in `var`, `std` and `vector_norm`, bools and integers give float32.
Tensor mean(const Tensor& x, const AxisSelection& axes = all_axes, const ReduceOptions& options = {});

struct VarianceOptions {
  bool keepdims = false;
  /// The divisor is the count minus this: 0 for a population, 1 for a sample. A divisor of 0 or less gives NaN.
  double correction = 0;
};

/// The variance, in one pass that stays accurate when the mean is large.
Tensor var(const Tensor& x, const AxisSelection& axes = all_axes, const VarianceOptions& options = {});
/// The square root of the variance.
Tensor std(const Tensor& x, const AxisSelection& axes = all_axes, const VarianceOptions& options = {});

struct ExtremumOptions {
  bool keepdims = false;
  /// Counts as one more element. Without it, reducing no elements is a ShapeError.
  std::optional<Scalar> initial = std::nullopt;
};

/// The greatest element, or NaN if any element is NaN. Tied elements share the gradient.
Tensor max(const Tensor& x, const AxisSelection& axes = all_axes, const ExtremumOptions& options = {});
Tensor min(const Tensor& x, const AxisSelection& axes = all_axes, const ExtremumOptions& options = {});

/// The int64 position of the first NaN or else the first greatest element, counted in row-major order over the reduced
/// axes. Reducing no elements is a ShapeError.
Tensor argmax(const Tensor& x, const AxisSelection& axes = all_axes, const ReduceOptions& options = {});
Tensor argmin(const Tensor& x, const AxisSelection& axes = all_axes, const ReduceOptions& options = {});

/// Whether any element is not zero.
Tensor any(const Tensor& x, const AxisSelection& axes = all_axes, const ReduceOptions& options = {});
/// Whether no element is zero.
Tensor all(const Tensor& x, const AxisSelection& axes = all_axes, const ReduceOptions& options = {});

/// How many elements are not zero, as int64.
Tensor count_nonzero(const Tensor& x, const AxisSelection& axes = all_axes, const ReduceOptions& options = {});

struct NormOptions {
  bool keepdims = false;
  /// Any order: 0 counts the elements that are not zero, and the infinities give the greatest and least magnitude.
  double ord = 2;
};

/// `sum(abs(x) ** ord) ** (1 / ord)`, without overflow. The gradient at a zero vector is zero.
Tensor vector_norm(const Tensor& x, const AxisSelection& axes = all_axes, const NormOptions& options = {});

struct CumulativeOptions {
  /// As in SumOptions.
  std::optional<DType> dtype = std::nullopt;
  /// Starts with the empty sum or product, which makes the axis one longer.
  bool include_initial = false;
};

/// Running sums along an axis, which may be left out for a vector.
Tensor cumulative_sum(const Tensor& x, std::optional<std::int64_t> axis = std::nullopt,
                      const CumulativeOptions& options = {});

/// Running products, in the same way.
Tensor cumulative_prod(const Tensor& x, std::optional<std::int64_t> axis = std::nullopt,
                       const CumulativeOptions& options = {});

struct DiffOptions {
  /// How many times to take differences.
  std::int64_t n = 1;
  /// Concatenated with `x` along the axis first. A rank-0 tensor is broadcast to one slice.
  std::optional<Tensor> prepend = std::nullopt;
  std::optional<Tensor> append = std::nullopt;
};

/// The differences between neighbours along an axis; for bools, whether they differ.
Tensor diff(const Tensor& x, std::int64_t axis = -1, const DiffOptions& options = {});

/// `exp(x) / sum(exp(x))` over the axes, without overflow. Bools and integers give float32.
Tensor softmax(const Tensor& x, const AxisSelection& axes = -1);
/// `log(softmax(x))`, without underflow.
Tensor log_softmax(const Tensor& x, const AxisSelection& axes = -1);

}  // namespace tenslet
