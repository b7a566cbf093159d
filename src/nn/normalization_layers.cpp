#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "core/write.h"
#include "nn/construction.h"
#include "nn/layer_functions.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/nn/layers/normalization.h"
#include "tenslet/nn/normalization.h"

namespace tenslet {
namespace {

using namespace detail;

void check_channels(std::string_view layer, const Tensor& input, std::int64_t channels) {
  if (input.ndim() < 2 || input.size(1) != channels)
    fail<ShapeError>("{}: expected {} channels on axis 1, got shape {}", layer, channels, input.shape());
}

ChannelNorm members_of(const ChannelNormLayer& layer, std::string_view name, int rank, std::int64_t num_features) {
  return {name,
          rank,
          num_features,
          if_defined(layer.weight),
          if_defined(layer.bias),
          if_defined(layer.running_mean),
          if_defined(layer.running_var),
          if_defined(layer.num_batches_tracked),
          layer.training(),
          layer.track_running_stats,
          layer.momentum,
          layer.eps};
}

}  // namespace

namespace detail {

Tensor batch_norm_layer(const Tensor& input, const ChannelNorm& norm) {
  if (input.ndim() != norm.rank + 2 && !(norm.rank == 1 && input.ndim() == 2)) {
    fail<ShapeError>("{}: expected {}{} axes, got shape {}", norm.layer, norm.rank == 1 ? "2 or " : "", norm.rank + 2,
                     input.shape());
  }
  check_channels(norm.layer, input, norm.num_features);
  const bool counts = norm.training && norm.track_running_stats && norm.num_batches_tracked;
  if (counts) check_writable(norm.layer, *norm.num_batches_tracked);
  const bool has_running = !norm.training || norm.track_running_stats;
  // With no momentum the statistics are a cumulative average. Its weight stays a tensor, so that no device has to wait.
  Operand momentum = norm.momentum.value_or(0);
  if (counts && !norm.momentum) momentum = 1 / (*norm.num_batches_tracked + 1).astype(computed_dtype(input.dtype()));
  Tensor output = nn::functional::batch_norm(
      input, has_running ? norm.running_mean : std::nullopt, has_running ? norm.running_var : std::nullopt, norm.weight,
      norm.bias,
      {.training = norm.training || !(norm.running_mean || norm.running_var), .momentum = momentum, .eps = norm.eps});
  if (counts) {
    Tensor count = *norm.num_batches_tracked;
    count += 1;
  }
  return output;
}

Tensor instance_norm_layer(const Tensor& input, const ChannelNorm& norm) {
  const bool batched = input.ndim() == norm.rank + 2;
  if (!batched && input.ndim() != norm.rank + 1) {
    fail<ShapeError>("{}: expected {} or {} axes, got shape {}", norm.layer, norm.rank + 1, norm.rank + 2,
                     input.shape());
  }
  const Tensor batch = batched ? input : input.unsqueeze(0);
  check_channels(norm.layer, batch, norm.num_features);
  const Tensor output =
      nn::functional::instance_norm(batch, norm.running_mean, norm.running_var, norm.weight, norm.bias,
                                    {.use_input_stats = norm.training || !norm.track_running_stats,
                                     .momentum = norm.momentum.value_or(0),
                                     .eps = norm.eps});
  return batched ? output : output.squeeze(0);
}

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
  return batch_norm_layer(input, members_of(*this, name_, rank_, num_features_));
}

InstanceNormLayer::InstanceNormLayer(int rank, std::int64_t num_features, const nn::InstanceNormOptions& options)
    : ChannelNormLayer(
          "InstanceNorm", rank, num_features,
          {options.eps, options.momentum, options.affine, options.track_running_stats, options.bias, options.dtype}) {}

Tensor InstanceNormLayer::forward(const Tensor& input) {
  return instance_norm_layer(input, members_of(*this, name_, rank_, num_features_));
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
    : eps(checked_eps("LayerNorm", options.eps)),
      normalized_shape_(checked_normalized_shape("LayerNorm", normalized_shape.values())) {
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
    : eps(options.eps), normalized_shape_(checked_normalized_shape("RMSNorm", normalized_shape.values())) {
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
