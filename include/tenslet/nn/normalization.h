#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/tensor.h"

// Normalisations. The input has a floating dtype, and the result has its shape, dtype and memory order. A weight, a
// bias or a running statistic has the input's dtype too or, beside a 16-bit input, float32; any other is a DTypeError.
// A shape that does not fit is a ShapeError, and an `eps` that is negative or NaN an ArgumentError.

namespace tenslet::nn::functional {

struct BatchNormOptions {
  /// Normalises by the batch's statistics, and updates the running ones. Otherwise it normalises by the running ones.
  bool training = false;
  /// The batch's share in the updated running statistics: a number, or a floating tensor of rank 0.
  Operand momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of an `[N, C, ...]` input over all the other axes. The other tensors have shape `[C]`.
///
/// Training needs more than one value in a channel, and updates the running statistics in place, if they are given,
/// with the mean and the unbiased variance; an empty batch or a refused call leaves them alone. They get no gradient,
/// and one that requires it is an AutogradError.
Tensor batch_norm(const Tensor& input, const std::optional<Tensor>& running_mean,
                  const std::optional<Tensor>& running_var, const std::optional<Tensor>& weight = std::nullopt,
                  const std::optional<Tensor>& bias = std::nullopt, const BatchNormOptions& options = {});

struct InstanceNormOptions {
  /// Normalises by each sample's statistics, and updates the running ones. Otherwise it normalises by the running ones.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// As `batch_norm`, for each sample of an `[N, C, ...]` input on its own. The running statistics move towards the mean
/// of the samples'.
Tensor instance_norm(const Tensor& input, const std::optional<Tensor>& running_mean = std::nullopt,
                     const std::optional<Tensor>& running_var = std::nullopt,
                     const std::optional<Tensor>& weight = std::nullopt,
                     const std::optional<Tensor>& bias = std::nullopt, const InstanceNormOptions& options = {});

struct GroupNormOptions {
  double eps = 1e-5;
};

/// Normalises each of `num_groups` equal runs of channels, in each sample of an `[N, C, ...]` input. The weight and the
/// bias have shape `[C]`.
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const std::optional<Tensor>& weight = std::nullopt,
                  const std::optional<Tensor>& bias = std::nullopt, const GroupNormOptions& options = {});

struct LayerNormOptions {
  double eps = 1e-5;
};

/// Normalises over the last axes, whose extents are `normalized_shape`. The weight and the bias have that shape.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape,
                  const std::optional<Tensor>& weight = std::nullopt, const std::optional<Tensor>& bias = std::nullopt,
                  const LayerNormOptions& options = {});

struct RMSNormOptions {
  /// By default, the machine epsilon of float64 for a float64 input, and of float32 for any other.
  std::optional<double> eps = std::nullopt;
};

/// Divides by `sqrt(mean(input^2) + eps)` over the last axes, whose extents are `normalized_shape`. The weight has that
/// shape.
Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const std::optional<Tensor>& weight = std::nullopt,
                const RMSNormOptions& options = {});

struct NormalizeOptions {
  /// The order of the norm.
  double p = 2;
  AxisSelection axis = 1;
  double eps = 1e-12;
};

/// Divides by the norm along the axes, or by `eps` where that is greater.
Tensor normalize(const Tensor& input, const NormalizeOptions& options = {});

}  // namespace tenslet::nn::functional
