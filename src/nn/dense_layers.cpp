// The layers that have no spatial axes: containers, linear maps, activations and losses.

#include <cmath>

#include "base/fail.h"
#include "layout/shape.h"
#include "nn/construction.h"
#include "nn/layer_functions.h"
#include "nn/module_state.h"
#include "tenslet/binary.h"
#include "tenslet/nn/dense.h"
#include "tenslet/nn/init.h"
#include "tenslet/nn/layers/activations.h"
#include "tenslet/nn/layers/containers.h"
#include "tenslet/nn/layers/dense.h"
#include "tenslet/nn/layers/losses.h"
#include "tenslet/reduction.h"

namespace tenslet::nn {
namespace {

using namespace detail;

std::int64_t softmax_axis(std::string_view layer, std::optional<std::int64_t> axis, const Tensor& input) {
  if (!axis && input.ndim() > 2)
    fail<ArgumentError>("{}: expected an axis for an input of shape {}, got none", layer, input.shape());
  return axis.value_or(-1);
}

std::string describe_axis(std::optional<std::int64_t> axis) { return axis ? text("axis={}", *axis) : ""; }

void check_beta(double beta) {
  if (beta == 0 || !std::isfinite(beta))
    fail<ArgumentError>("Softplus: expected a finite beta other than 0, got {}", beta);
}

/// An extent of a weight, which the user may have replaced by anything.
std::string extent_of(const Tensor& weight, std::int64_t axis) {
  return weight.defined() && axis < weight.ndim() ? text("{}", weight.size(axis)) : "None";
}

}  // namespace

std::int64_t ModuleList::size() const { return static_cast<std::int64_t>(state_of(*this).children.size()); }
Module& ModuleList::operator[](std::int64_t index) const { return get_submodule(name_at(index)); }

const std::string& ModuleList::name_at(std::int64_t index) const {
  if (index < -size() || index >= size())
    fail<IndexError>("ModuleList: index {} is out of range for {} modules", index, size());
  return state_of(*this).children[static_cast<std::size_t>(index < 0 ? index + size() : index)].name;
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (const ModuleState::Child& child : state_of(*this).children) x = child.module->forward(x);
  return x;
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  const DType dtype = checked_floating("Linear", options.dtype);
  const double bound = fan_bound(checked_count("Linear", "in_features", in_features, 0));
  weight = uniform_parameter({checked_count("Linear", "out_features", out_features, 0), in_features}, bound, dtype);
  if (options.bias) bias = uniform_parameter({out_features}, bound, dtype);
}

Tensor Linear::forward(const Tensor& input) { return functional::linear(input, weight, if_defined(bias)); }

std::string Linear::extra_repr() const {
  return text("in_features={}, out_features={}, bias={}", extent_of(weight, 1), extent_of(weight, 0),
              printed(bias.defined()));
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options)
    : padding_idx_(options.padding_idx) {
  const Shape shape{checked_count("Embedding", "num_embeddings", num_embeddings, 0),
                    checked_count("Embedding", "embedding_dim", embedding_dim, 0)};
  if (padding_idx_) padding_idx_ = normalize_index("Embedding: padding_idx", *padding_idx_, 0, num_embeddings);
  weight = normal_parameter(shape, 1, checked_floating("Embedding", options.dtype));
  if (padding_idx_) init::zeros_(weight.detach().select(0, *padding_idx_));
}

Tensor Embedding::forward(const Tensor& input) { return functional::embedding(input, weight, {padding_idx_}); }

std::string Embedding::extra_repr() const {
  return text("{}, {}{}", extent_of(weight, 0), extent_of(weight, 1),
              padding_idx_ ? text(", padding_idx={}", *padding_idx_) : "");
}

Dropout::Dropout(double probability) : p(checked_probability("Dropout", "p", probability)) {}
Tensor Dropout::forward(const Tensor& input) { return functional::dropout(input, {.p = p, .training = training()}); }
std::string Dropout::extra_repr() const { return text("p={}", p); }

Tensor Flatten::forward(const Tensor& input) { return input.flatten(start_, end_); }
std::string Flatten::extra_repr() const { return text("start_axis={}, end_axis={}", start_, end_); }

std::string LeakyReLU::extra_repr() const { return text("negative_slope={}", negative_slope_); }
std::string ELU::extra_repr() const { return text("alpha={}", alpha_); }
std::string GELU::extra_repr() const {
  return approximate_ == GeluApproximation::tanh ? "approximate='tanh'" : "approximate='none'";
}

Softplus::Softplus(const SoftplusOptions& options) : options_(options) { check_beta(options.beta); }

Tensor Softplus::forward(const Tensor& input) { return scaled_softplus(input, options_.beta, options_.threshold); }

std::string Softplus::extra_repr() const { return text("beta={}, threshold={}", options_.beta, options_.threshold); }

Tensor Softmax::forward(const Tensor& input) { return softmax(input, softmax_axis("Softmax", axis_, input)); }
std::string Softmax::extra_repr() const { return describe_axis(axis_); }
Tensor LogSoftmax::forward(const Tensor& input) { return log_softmax(input, softmax_axis("LogSoftmax", axis_, input)); }
std::string LogSoftmax::extra_repr() const { return describe_axis(axis_); }

PReLU::PReLU(std::int64_t num_parameters, const PReLUOptions& options) {
  weight = constant_parameter({checked_count("PReLU", "num_parameters", num_parameters, 1)}, options.init,
                              checked_floating("PReLU", options.dtype));
}

std::string PReLU::extra_repr() const { return "num_parameters=" + extent_of(weight, 0); }

Tensor MSELoss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::mse_loss(input, target, options_);
}

Tensor L1Loss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::l1_loss(input, target, options_);
}

Tensor HuberLoss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::huber_loss(input, target, options_);
}

CrossEntropyLoss::CrossEntropyLoss(const functional::CrossEntropyOptions& options)
    : weight(register_buffer("weight", options.weight.value_or(Tensor()))),
      ignore_index_(options.ignore_index),
      reduction_(options.reduction),
      label_smoothing_(options.label_smoothing) {}

Tensor CrossEntropyLoss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::cross_entropy(input, target, {if_defined(weight), ignore_index_, reduction_, label_smoothing_});
}

NLLLoss::NLLLoss(const functional::NllLossOptions& options)
    : weight(register_buffer("weight", options.weight.value_or(Tensor()))),
      ignore_index_(options.ignore_index),
      reduction_(options.reduction) {}

Tensor NLLLoss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::nll_loss(input, target, {if_defined(weight), ignore_index_, reduction_});
}

BCELoss::BCELoss(const functional::BinaryCrossEntropyOptions& options)
    : weight(register_buffer("weight", options.weight.value_or(Tensor()))), reduction_(options.reduction) {}

Tensor BCELoss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::binary_cross_entropy(input, target, {if_defined(weight), reduction_});
}

BCEWithLogitsLoss::BCEWithLogitsLoss(const functional::BinaryCrossEntropyWithLogitsOptions& options)
    : weight(register_buffer("weight", options.weight.value_or(Tensor()))),
      pos_weight(register_buffer("pos_weight", options.pos_weight.value_or(Tensor()))),
      reduction_(options.reduction) {}

Tensor BCEWithLogitsLoss::operator()(const Tensor& input, const Tensor& target) const {
  return functional::binary_cross_entropy_with_logits(input, target,
                                                      {if_defined(weight), reduction_, if_defined(pos_weight)});
}

}  // namespace tenslet::nn

tenslet::Tensor tenslet::detail::scaled_softplus(const Tensor& input, double beta, double threshold) {
  // From 20 on, softplus(x) rounds to x in every dtype but float64.
  if (beta == 1 && threshold >= 20 && input.dtype() != DType::float64) return softplus(input);
  nn::check_beta(beta);
  const Tensor scaled = input * beta;
  return where(scaled > threshold, input, softplus(scaled) / beta);
}
