#include "backends/cpu/passes/packed_ops.h"
#include "backends/cpu/passes/products.h"
#include "base/dtype_dispatch.h"
#include "compile/passes/patterns.h"
#include "core/copy.h"

namespace tenslet::detail::graph {
namespace {

/// The weight as it is stored, if it was only widened from 16 bits, so that it stays that narrow.
Value as_stored(Graph& graph, const Value& weight) {
  const Node* const cast = graph.writer(weight);
  if (cast == nullptr || cast->op != &copy_op || !is_half_dtype(cast->inputs[0].dtype)) return weight;
  return seen_through(weight, cast->output(), cast->inputs[0]).value_or(weight);
}

/// Drops the leading axes of a matrix, if they all have extent 1.
std::optional<Value> as_matrix(Value weight) {
  for (; weight.shape.size() > 2; weight.strides.erase(weight.strides.begin())) {
    if (weight.shape[0] != 1) return std::nullopt;
    weight.shape.erase(weight.shape.begin());
  }
  return weight;
}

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

  Product product{
      .node = id, .result = node.output(), .input = node.inputs[0], .weight = as_stored(graph, node.inputs[1])};
  if (node.inputs.size() > 2) product.bias = graph.tensor_of(node.inputs[2]);
  if (is_convolution) {
    const auto& attributes = node.attributes.as<ConvAttributes>();
    const auto method = choose_conv_method(product.input, product.weight, attributes, node.is(known::conv_transpose));
    if (!method) return std::nullopt;
    product.convolution = {attributes, product.weight.shape, *method};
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

}  // namespace

std::vector<Product> find_products(Graph& graph) {
  std::vector<Product> products;
  for (const NodeId id : graph.schedule) {
    if (std::optional<Product> product = product_of(graph, id)) products.push_back(*std::move(product));
  }
  return products;
}

void pack_weights(Graph& graph, const std::vector<Product>& products) {
  if (!products.empty()) register_packed();
  for (const Product& product : products) {
    const Tensor weight = graph.tensor_of(product.weight);
    std::optional<PackedConvAttributes> convolution = product.convolution;
    const Tensor packed = convolution
                              ? pack_conv_weight(weight, product.scale, convolution->convolution, convolution->method)
                              : pack_matrix(weight, product.scale);

    Epilogue epilogue = product.epilogue;
    epilogue.has_bias = product.bias.has_value();
    epilogue.has_residual = product.residual.has_value();
    ValueList operands{product.input, graph.value_of(packed)};
    if (product.bias) operands.push_back(graph.value_of(product.bias->contiguous()));
    if (product.residual) operands.push_back(*product.residual);

    Node& node = graph.nodes[product.node];
    node.outputs[0] = product.result;
    if (convolution) {
      convolution->epilogue = epilogue;
      graph.replace(node, packed_conv_op, *convolution, std::move(operands));
    } else {
      graph.replace(node, packed_matmul_op, PackedMatmulAttributes{product.channels, epilogue}, std::move(operands));
    }
    // The result may take the residual's place, unless `replace` has turned the node into a copy.
    node.may_overwrite_last_input =
        epilogue.has_residual && node.op != &copy_op && (!convolution || convolution->method == ConvMethod::direct);
  }
}

}  // namespace tenslet::detail::graph
