#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tenslet/nn/extents.h"
#include "tenslet/nn/module.h"

// Weights and running variances start as ones, and biases and running means as zeros.

namespace tenslet::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// A batch's share in the running statistics. With none, they are the plain average of all batches.
  std::optional<double> momentum = 0.1;
  /// Whether there is a weight and, unless `bias` is off, a bias.
  bool affine = true;
  /// Whether running statistics are kept, and used outside training.
  bool track_running_stats = true;
  bool bias = true;
  DType dtype = DType::float32;
};

/// As for batch normalisation, with other defaults. With no momentum, the running statistics stay as they are.
struct InstanceNormOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
  bool bias = true;
  DType dtype = DType::float32;
};

}  // namespace tenslet::nn

namespace tenslet::detail {

/// What the batch and instance normalisations have in common.
class ChannelNormLayer : public nn::Module {
 public:
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});
  Tensor& bias = register_parameter("bias", {});
  Tensor& running_mean = register_buffer("running_mean", {});
  Tensor& running_var = register_buffer("running_var", {});
  Tensor& num_batches_tracked = register_buffer("num_batches_tracked", {});
  double eps;
  std::optional<double> momentum;
  bool track_running_stats;

 protected:
  ChannelNormLayer(const char* family, int rank, std::int64_t num_features, const nn::BatchNormOptions& options);

  std::string name_;
  int rank_;
  std::int64_t num_features_;
};

class BatchNormLayer : public ChannelNormLayer {
 public:
  BatchNormLayer(int rank, std::int64_t num_features, const nn::BatchNormOptions& options);

  Tensor forward(const Tensor& input) override;
};

class InstanceNormLayer : public ChannelNormLayer {
 public:
  InstanceNormLayer(int rank, std::int64_t num_features, const nn::InstanceNormOptions& options);

  Tensor forward(const Tensor& input) override;
};

}  // namespace tenslet::detail

namespace tenslet::nn {

/// Normalises each channel of [N, C] or [N, C, L] over the batch while training, and else by the running statistics.
class BatchNorm1d : public detail::BatchNormLayer {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormLayer(1, num_features, options) {}
};

/// The same for [N, C, H, W].
class BatchNorm2d : public detail::BatchNormLayer {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormLayer(2, num_features, options) {}
};

/// The same for [N, C, D, H, W].
class BatchNorm3d : public detail::BatchNormLayer {
 public:
  explicit BatchNorm3d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormLayer(3, num_features, options) {}
};

/// Normalises each channel of each sample of [N, C, L] or [C, L].
class InstanceNorm1d : public detail::InstanceNormLayer {
 public:
  explicit InstanceNorm1d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormLayer(1, num_features, options) {}
};

/// The same with two spatial axes.
class InstanceNorm2d : public detail::InstanceNormLayer {
 public:
  explicit InstanceNorm2d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormLayer(2, num_features, options) {}
};

/// The same with three.
class InstanceNorm3d : public detail::InstanceNormLayer {
 public:
  explicit InstanceNorm3d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormLayer(3, num_features, options) {}
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  bool bias = true;
  DType dtype = DType::float32;
};

/// Normalises each of `num_groups` equal runs of channels, in each sample of [N, C, ...].
class GroupNorm : public Module {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});
  Tensor& bias = register_parameter("bias", {});
  double eps;

 private:
  std::int64_t num_groups_;
  std::int64_t num_channels_;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  DType dtype = DType::float32;
};

/// Normalises over the last axes, whose extents are `normalized_shape`: one, as in `64`, or several, as in `{8, 8}`.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Extents& normalized_shape, const LayerNormOptions& options = {});

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});
  Tensor& bias = register_parameter("bias", {});
  double eps;

 private:
  Shape normalized_shape_;
};

struct RMSNormOptions {
  /// A machine epsilon by default.
  std::optional<double> eps = std::nullopt;
  bool elementwise_affine = true;
  DType dtype = DType::float32;
};

/// Divides by the root mean square over the last axes, whose extents are `normalized_shape`.
class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Extents& normalized_shape, const RMSNormOptions& options = {});

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});
  std::optional<double> eps;

 private:
  Shape normalized_shape_;
};

}  // namespace tenslet::nn
