#pragma once

#include <cstdint>
#include <optional>

#include "tenslet/tensor.h"

// Losses. A target must have the input's shape, unless it holds classes: nothing broadcasts, since that hides mistakes.
// 16-bit floats are computed in float32, and rounded once.

namespace tenslet::nn {

/// What becomes of the losses of the single elements.
enum class Reduction : std::uint8_t { none, mean, sum };

namespace functional {

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// `(input - target) ** 2`.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
/// `abs(input - target)`.
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  /// It must be positive.
  double delta = 1;
};

/// Half the squared difference up to `delta`, and growing linearly from there.
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct CrossEntropyOptions {
  /// A weight for each class.
  std::optional<Tensor> weight = std::nullopt;
  /// A class that counts for nothing, and need not be in range.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// The negative log-likelihood of `softmax(input)`, whose classes lie on axis 1, or on the only axis. The target holds
/// a class for each position on the other axes, in any integer dtype, or else probabilities in the input's shape. The
/// mean over classes is weighted by their weights. A class out of range is an IndexError.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});

struct NllLossOptions {
  std::optional<Tensor> weight = std::nullopt;
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// `cross_entropy` of classes, for an input that holds log-probabilities.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options = {});

struct BinaryCrossEntropyOptions {
  /// Multiplies the losses, to whose shape it broadcasts.
  std::optional<Tensor> weight = std::nullopt;
  Reduction reduction = Reduction::mean;
};

/// `-target * log(input) - (1 - target) * log(1 - input)`, with neither logarithm below -100. Throws ArgumentError for
/// an input outside [0, 1].
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyOptions& options = {});

struct BinaryCrossEntropyWithLogitsOptions {
  std::optional<Tensor> weight = std::nullopt;
  Reduction reduction = Reduction::mean;
  /// Multiplies the term of the positive class.
  std::optional<Tensor> pos_weight = std::nullopt;
};

/// `binary_cross_entropy` of `sigmoid(input)`, without overflow.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {});

}  // namespace functional
}  // namespace tenslet::nn
