#include "compile/passes/epilogues.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "compile/passes/patterns.h"
#include "layout/shape.h"
#include "tenslet/binary.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail::graph {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The operand as a per-channel vector, if it is a constant that varies only along the output's channel axis.
std::optional<Tensor> by_channel(Graph& graph, const Node& node, const Value& operand, std::int64_t channels) {
  const std::optional<Value> vector = channel_vector(node, operand, channels);
  return vector && graph.is_constant(operand) ? std::optional(graph.tensor_of(*vector).cpu()) : std::nullopt;
}

bool is_still_linear(const Product& product) {
  return product.epilogue.activation == Activation::none && product.epilogue.scale == 1 && product.epilogue.shift == 0;
}

/// Larger constants are not folded into a weight or a bias. Reordering the arithmetic around them could overflow, or
/// cancel, where the separate ops would not.
constexpr float largest_folded = 1e6;

bool is_moderate(Graph& graph, const Tensor& constant) {
  return std::ranges::all_of(graph.evaluate(graph.value_of(constant)).to_vector<float>(),
                             [](float value) { return std::abs(value) <= largest_folded; });
}

/// Folds a per-channel scale or shift into the product's weight and bias.
bool absorb_linear(Graph& graph, const Node& node, std::size_t side, Product& product) {
  const bool adds = node.is(known::add) || (node.is(known::subtract) && side == 0);
  const bool scales = node.is(known::multiply) || (node.is(known::divide) && side == 0);
  // Folding a scale into a 16-bit weight would round it, or double its size.
  if (!adds && (!scales || product.residual || product.weight.dtype != DType::float32)) return false;
  const Value& other = node.inputs[1 - side];
  if (const std::optional<Tensor> operand = by_channel(graph, node, other, product.channels)) {
    std::optional<Tensor> scale = product.scale;
    std::optional<Tensor> bias = product.bias;
    if (adds) {
      const Tensor term = node.is(known::add) ? *operand : *operand * -1;
      bias = bias ? *bias + term : term;
    } else {
      const Tensor factor = node.is(known::multiply) ? *operand : 1 / *operand;
      scale = scale ? *scale * factor : factor;
      if (bias) bias = *bias * factor;
    }
    if (!is_moderate(graph, adds ? *bias : *scale)) return false;
    product.scale = std::move(scale);
    product.bias = std::move(bias);
    return true;
  }
  const Value residual = broadcast_value(other, node.output().shape);
  if (!node.is(known::add) || product.residual || !same_steps(residual.shape, residual.strides, node.output().strides))
    return false;
  product.residual = Value{product.result, residual.buffer, residual.offset};
  return true;
}

bool absorb_activation(Graph& graph, const Node& node, std::size_t side, Epilogue& epilogue) {
  const auto set = [&](Activation activation, double alpha = 0, double beta = 0) {
    epilogue.activation = activation;
    epilogue.alpha = static_cast<float>(alpha);
    epilogue.beta = static_cast<float>(beta);
    return true;
  };
  if (node.is(known::relu)) return set(Activation::clip, 0, infinity);
  if (node.is(known::sigmoid)) return set(Activation::sigmoid);
  if (node.is(known::tanh)) return set(Activation::tanh);
  if (node.is(known::silu)) return set(Activation::silu);
  if (node.is(known::gelu)) return set(Activation::gelu);
  if (node.is(known::gelu_tanh)) return set(Activation::gelu_tanh);
  if (node.is(known::leaky_relu)) return set(Activation::leaky_relu, node.attributes.as<ParameterAttributes>().value);

  std::optional<double> low = -infinity;
  std::optional<double> high = infinity;
  if (node.is(known::clip) && side == 0) {
    low = graph.scalar(node.inputs[1]);
    high = graph.scalar(node.inputs[2]);
  } else if (node.is(known::maximum) || node.is(known::minimum)) {
    (node.is(known::maximum) ? low : high) = graph.scalar(node.inputs[1 - side]);
  } else {
    return false;
  }
  return low && high && *low <= *high && set(Activation::clip, *low, *high);
}

/// Fuses a hard swish: `x * gate`, where the gate is a multiple of `clip(a * x + b, 0, top)`, and nothing else reads
/// `x` or the gate's intermediates.
bool absorb_hard_swish(Graph& graph, const Node& node, std::size_t side, Epilogue& epilogue) {
  const Value& x = node.inputs[side];
  const Affine gate = as_affine(graph, node.inputs[1 - side]);
  const Node* const clip = arithmetic_producer(graph, gate.x, known::clip);
  if (clip == nullptr || gate.shift != 0 || graph.scalar(clip->inputs[1]) != 0.0) return false;
  const std::optional<double> top = graph.scalar(clip->inputs[2]);
  const Affine argument = as_affine(graph, clip->inputs[0], &x);
  if (!top || !(*top > 0 && *top < infinity) || argument.x != x || gate.x.shape != x.shape) return false;
  for (Value step = node.inputs[1 - side]; step != x;) {
    if (!graph.is_used_once(step)) return false;
    const Node& producer = *graph.producer(step);
    const std::optional<Affine> affine = affine_step(graph, producer);
    step = affine ? affine->x : producer.inputs[0];
  }
  epilogue.activation = Activation::hard_swish;
  epilogue.alpha = static_cast<float>(argument.scale / *top);
  epilogue.beta = static_cast<float>(argument.shift / *top);
  epilogue.scale = static_cast<float>(gate.scale * *top);
  return true;
}

bool absorb_affine(Graph& graph, const Node& node, Epilogue& epilogue) {
  const std::optional<Affine> step = affine_step(graph, node);
  if (!step) return false;
  const auto scale = static_cast<float>(epilogue.scale * step->scale);
  const auto shift = static_cast<float>(epilogue.shift * step->scale + step->shift);
  if (!std::isnormal(scale) || !std::isfinite(shift) || std::abs(epilogue.shift) > largest_folded) return false;
  epilogue.scale = scale;
  epilogue.shift = shift;
  return true;
}

bool absorb(Graph& graph, const Node& node, std::size_t side, Product& product) {
  const std::int64_t uses = graph.buffers[node.inputs[side].buffer].uses;
  if (uses == 2 && node.is(known::multiply) && is_still_linear(product))
    return absorb_hard_swish(graph, node, side, product.epilogue);
  if (uses != 1) return false;
  if (is_still_linear(product) &&
      (absorb_linear(graph, node, side, product) || absorb_activation(graph, node, side, product.epilogue))) {
    return true;
  }
  return absorb_affine(graph, node, product.epilogue);
}

/// Drops the leading axes of a matrix, if they all have extent 1.
std::optional<Value> as_matrix(Value weight) {
  for (; weight.shape.size() > 2; weight.strides.erase(weight.strides.begin())) {
    if (weight.shape[0] != 1) return std::nullopt;
    weight.shape.erase(weight.shape.begin());
  }
  return weight;
}

}  // namespace

std::optional<Product> product_of(Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  const bool is_convolution = node.is(known::conv) || node.is(known::conv_transpose);
  if (!is_convolution && !node.is(known::matmul) && !node.is(known::linear)) return std::nullopt;
  if (node.kernel_dtype != DType::float32 || node.inputs[0].dtype != DType::float32) return std::nullopt;
  if (!is_floating(node.inputs[1].dtype) || node.inputs[0].size() == 0 || node.output().size() == 0)
    return std::nullopt;
  for (const Value& parameter : std::span(node.inputs).subspan(1)) {
    if (!graph.is_constant(parameter)) return std::nullopt;
  }

  Product product{.node = id, .result = node.output(), .input = node.inputs[0], .weight = node.inputs[1]};
  if (node.inputs.size() > 2) product.bias = graph.tensor_of(node.inputs[2]).cpu();
  if (is_convolution) {
    product.convolution = {node.attributes.as<ConvAttributes>(), product.weight.shape,
                           node.is(known::conv) ? ConvMethod::direct : ConvMethod::transposed};
    product.channels = product.result.shape[1];
    return product;
  }
  const std::optional<Value> matrix = as_matrix(product.weight);
  if (!matrix || product.input.shape.size() != product.result.shape.size()) return std::nullopt;
  product.weight = *matrix;
  if (node.is(known::linear)) {
    std::swap(product.weight.shape[0], product.weight.shape[1]);
    std::swap(product.weight.strides[0], product.weight.strides[1]);
  }
  product.channels = product.weight.shape[1];
  return product;
}

void fuse_epilogues(Graph& graph, std::vector<Product>& products, bool (*can_run)(const Product&)) {
  std::unordered_map<BufferId, Product*> by_result;
  for (Product& product : products) by_result[product.result.buffer] = &product;

  for (const NodeId id : graph.schedule) {
    Node& node = graph.nodes[id];
    if (!is_plain_arithmetic(node) || !node.op->flags.elementwise || node.kernel_dtype != DType::float32) continue;
    for (std::size_t side = 0; side < node.inputs.size(); ++side) {
      const auto found = by_result.find(node.inputs[side].buffer);
      if (found == by_result.end() || !is_aligned(graph, node, node.inputs[side])) continue;
      Product& product = *found->second;
      if (can_run != nullptr) {
        Product trial = product;
        if (!absorb(graph, node, side, trial) || !can_run(trial)) continue;
        product = std::move(trial);
      } else if (!absorb(graph, node, side, product)) {
        continue;
      }
      node.label = graph.nodes[product.node].label;
      product.node = id;
      product.result.buffer = node.output().buffer;
      by_result.erase(found);
      by_result[product.result.buffer] = &product;
      break;
    }
  }
}

}  // namespace tenslet::detail::graph
