#pragma once

#include <optional>
#include <vector>

#include "base/fused_attributes.h"
#include "compile/graph.h"

// Matrix products and convolutions by constant weights, on their way to becoming one packed op each.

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

  /// Constants with an element for each channel: a factor of the weight, and the bias.
  std::optional<Tensor> scale = std::nullopt;
  std::optional<Tensor> bias = std::nullopt;
  std::optional<Value> residual = std::nullopt;
  Epilogue epilogue = {};
};

/// The float32 products that have a packed form.
std::vector<Product> find_products(Graph& graph);

/// Absorbs the scales, biases, residuals and activations that follow each product. It changes no node.
void fuse_epilogues(Graph& graph, std::vector<Product>& products);

/// Puts a packed op in each product's place. Its weight is packed once for all of a function's plans.
void pack_weights(Graph& graph, const std::vector<Product>& products);

}  // namespace tenslet::detail::graph
