#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/write.h"
#include "nn/construction.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/nn/layers/normalization.h"
#include "tenslet/nn/normalization.h"

namespace tenslet {
namespace {

using namespace detail;

double checked_eps(std::string_view layer, double eps) {
  if (!(eps >= 0)) fail<ArgumentError>("{}: expected an eps that is not negative, got {}", layer, eps);
  return eps;
}

Shape checked_shape(std::string_view layer, const nn::Extents& extents) {
  if (extents.values().empty()) fail<ShapeError>("{}: expected a normalized_shape with an axis, got none", layer);
  for (const std::int64_t extent : extents.values()) checked_count(layer, "normalized_shape", extent, 0);
  return extents.values();
}

void check_channels(std::string_view layer, const Tensor& input, std::int64_t channels) {
  if (input.ndim() < 2 || input.size(1) != channels)
    fail<ShapeError>("{}: expected {} channels on axis 1, got shape {}", layer, channels, input.shape());
}

}  // namespace

namespace detail {

ChannelNormLayer::ChannelNormLayer(const char* family, int rank, std::int64_t num_features,
                                   const nn::BatchNormOptions& options)
    : eps(options.eps),
      momentum(options.momentum),
      track_running_stats(options.track_running_stats),
      name_(text("{}{}d", family, rank)),
      rank_(rank),
      num_features_(checked_count(name_, "num_features", num_features, 0)) {
  checked_eps(name_, eps);
  const DType dtype = checked_floating(name_, options.dtype);
  if (options.affine) weight = constant_parameter({num_features}, 1, dtype);
  if (options.affine && options.bias) bias = constant_parameter({num_features}, 0, dtype);
  if (track_running_stats) {
    running_mean = zeros({num_features}, dtype);
    running_var = ones({num_features}, dtype);
    num_batches_tracked = zeros({}, DType::int64);
  }
}

std::string ChannelNormLayer::extra_repr() const {
  return text("{}, eps={}, momentum={}, affine={}, track_running_stats={}", num_features_, eps, printed(momentum),
              printed(weight.defined()), printed(track_running_stats));
}

BatchNormLayer::BatchNormLayer(int rank, std::int64_t num_features, const nn::BatchNormOptions& options)
    : ChannelNormLayer("BatchNorm", rank, num_features, options) {}

Tensor BatchNormLayer::forward(const Tensor& input) {
  if (input.ndim() != rank_ + 2 && !(rank_ == 1 && input.ndim() == 2)) {
    fail<ShapeError>("{}: expected {}{} axes, got shape {}", name_, rank_ == 1 ? "2 or " : "", rank_ + 2,
                     input.shape());
  }
  check_channels(name_, input, num_features_);
  const bool counts = training() && track_running_stats && num_batches_tracked.defined();
  if (counts) check_writable(name_, num_batches_tracked);
  Operand share = momentum.value_or(0);
  if (counts && !momentum) share = 1 / (num_batches_tracked + 1).astype(computed_dtype(input.dtype()));
  const bool has_running = !training() || track_running_stats;
  Tensor output = nn::functional::batch_norm(
      input, has_running ? if_defined(running_mean) : std::nullopt,
      has_running ? if_defined(running_var) : std::nullopt, if_defined(weight), if_defined(bias),
      {.training = training() || !(running_mean.defined() || running_var.defined()), .momentum = share, .eps = eps});
  if (counts) num_batches_tracked += 1;
  return output;
}

InstanceNormLayer::InstanceNormLayer(int rank, std::int64_t num_features, const nn::InstanceNormOptions& options)
    : ChannelNormLayer(
          "InstanceNorm", rank, num_features,
          {options.eps, options.momentum, options.affine, options.track_running_stats, options.bias, options.dtype}) {}

Tensor InstanceNormLayer::forward(const Tensor& input) {
  const bool batched = input.ndim() == rank_ + 2;
  if (!batched && input.ndim() != rank_ + 1)
    fail<ShapeError>("{}: expected {} or {} axes, got shape {}", name_, rank_ + 1, rank_ + 2, input.shape());
  const Tensor batch = batched ? input : input.unsqueeze(0);
  check_channels(name_, batch, num_features_);
  const Tensor output = nn::functional::instance_norm(
      batch, if_defined(running_mean), if_defined(running_var), if_defined(weight), if_defined(bias),
      {.use_input_stats = training() || !track_running_stats, .momentum = momentum.value_or(0), .eps = eps});
  return batched ? output : output.squeeze(0);
}

}  // namespace detail

namespace nn {

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options)
    : eps(checked_eps("GroupNorm", options.eps)),
      num_groups_(checked_count("GroupNorm", "num_groups", num_groups, 1)),
      num_channels_(checked_count("GroupNorm", "num_channels", num_channels, 0)) {
  if (num_channels % num_groups != 0)
    fail<ShapeError>("GroupNorm: expected channels that divide into {} groups, got {}", num_groups, num_channels);
  const DType dtype = checked_floating("GroupNorm", options.dtype);
  if (options.affine) weight = constant_parameter({num_channels}, 1, dtype);
  if (options.affine && options.bias) bias = constant_parameter({num_channels}, 0, dtype);
}

Tensor GroupNorm::forward(const Tensor& input) {
  return functional::group_norm(input, num_groups_, if_defined(weight), if_defined(bias), {eps});
}

std::string GroupNorm::extra_repr() const {
  return text("{}, {}, eps={}, affine={}", num_groups_, num_channels_, eps, printed(weight.defined()));
}

LayerNorm::LayerNorm(const Extents& normalized_shape, const LayerNormOptions& options)
    : eps(checked_eps("LayerNorm", options.eps)), normalized_shape_(checked_shape("LayerNorm", normalized_shape)) {
  const DType dtype = checked_floating("LayerNorm", options.dtype);
  if (options.elementwise_affine) weight = constant_parameter(normalized_shape_, 1, dtype);
  if (options.elementwise_affine && options.bias) bias = constant_parameter(normalized_shape_, 0, dtype);
}

Tensor LayerNorm::forward(const Tensor& input) {
  return functional::layer_norm(input, normalized_shape_, if_defined(weight), if_defined(bias), {eps});
}

std::string LayerNorm::extra_repr() const {
  return text("{}, eps={}, elementwise_affine={}", printed(normalized_shape_), eps, printed(weight.defined()));
}

RMSNorm::RMSNorm(const Extents& normalized_shape, const RMSNormOptions& options)
    : eps(options.eps), normalized_shape_(checked_shape("RMSNorm", normalized_shape)) {
  checked_eps("RMSNorm", eps.value_or(0));
  const DType dtype = checked_floating("RMSNorm", options.dtype);
  if (options.elementwise_affine) weight = constant_parameter(normalized_shape_, 1, dtype);
}

Tensor RMSNorm::forward(const Tensor& input) {
  return functional::rms_norm(input, normalized_shape_, if_defined(weight), {eps});
}

std::string RMSNorm::extra_repr() const {
  return text("{}, eps={}, elementwise_affine={}", printed(normalized_shape_), printed(eps), printed(weight.defined()));
}

}  // namespace nn
}  // namespace tenslet
