#include <array>

#include "onnx/operators/input_checks.h"
#include "tenslet/nn/losses.h"
#include "tenslet/reduction.h"

namespace tenslet::detail::onnx {
namespace {

Tensor class_loss(const NodeCall& node, const Tensor& log_probabilities) {
  constexpr std::array reductions{nn::Reduction::mean, nn::Reduction::sum, nn::Reduction::none};
  nn::functional::NllLossOptions options{.ignore_index = node.integer("ignore_index", INT64_MIN),
                                         .reduction = reductions[node.choice("reduction", {"mean", "sum", "none"})]};
  if (node.has_input(2)) options.weight = computed_input(node, 2);
  return nn::functional::nll_loss(log_probabilities, node.input(1), options).astype(node.input().dtype());
}

TensorList negative_log_likelihood_loss(const NodeCall& node) { return {class_loss(node, computed_input(node))}; }

TensorList softmax_cross_entropy_loss(const NodeCall& node) {
  const Tensor logs = log_softmax(computed_input(node), 1);
  return {class_loss(node, logs), node.wants_output(1) ? logs.astype(node.input().dtype()) : Tensor()};
}

constexpr std::array operators{
    Operator{"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
    Operator{"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
};

}  // namespace

OperatorTable loss_operators() { return operators; }

}  // namespace tenslet::detail::onnx
