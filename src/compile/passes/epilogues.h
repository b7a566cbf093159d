#pragma once

#include <optional>
#include <vector>

#include "base/fused_attributes.h"
#include "compile/graph.h"

// Matrix products and convolutions by constant weights, on their way to becoming one fused op each.

namespace tenslet::detail::graph {

struct Product {
  /// The last node that it has absorbed, whose place it takes.
  NodeId node = 0;
  /// In the product's own shape, and in that node's buffer. Its channels are its fastest axis.
  Value result = {};
  std::int64_t channels = 0;

  Value input = {};
  /// `[depth, channels]` for a matrix product.
  Value weight = {};
  /// Absent for a matrix product.
  std::optional<PackedConvAttributes> convolution = std::nullopt;

  /// Constants on the host, with an element for each channel: a factor of the weight, and the bias.
  std::optional<Tensor> scale = std::nullopt;
  std::optional<Tensor> bias = std::nullopt;
  std::optional<Value> residual = std::nullopt;
  Epilogue epilogue = {};
};

/// Nothing unless the node is a float32 product or convolution by constants. A convolution's method is `direct`, or
/// `transposed` for "conv_transpose".
std::optional<Product> product_of(Graph& graph, NodeId id);

/// Absorbs the scales, biases, residuals and activations that follow each product, for as long as `can_run` accepts the
/// outcome, if it is given. It changes no node.
void fuse_epilogues(Graph& graph, std::vector<Product>& products, bool (*can_run)(const Product&) = nullptr);

}  // namespace tenslet::detail::graph
