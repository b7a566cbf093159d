#pragma once

#include "model/state.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/random.h"

namespace tenslet::testing {

/// A model from "x", of shape [batch, 3, height, width], to "y": convolutions, a pool, a branch and a product.
inline Model convolutional_model(const ModelOptions& options = {}) {
  using namespace detail::onnx;
  Generator generator(7);
  const auto weight = [&](const Shape& shape) { return randn(shape, {.generator = &generator}) * 0.2; };
  const auto branch = [](const char* op) {
    return std::make_shared<Graph>(Graph{.outputs = {{"picked"}}, .nodes = {{op, {"product"}, {"picked"}}}});
  };
  const Attribute pads{"pads", Shape{1, 1, 1, 1}};
  SourceModel source{.opsets = {{"", 18}}};
  source.graph = {
      .inputs = {{"x", DType::float32}},
      .outputs = {{"y", DType::float32}},
      .initializers = {{"stem", weight({32, 3, 3, 3})},
                       {"wide", weight({32, 32, 3, 3})},
                       {"head", weight({32, 10})},
                       {"zero", zeros({})}},
      .nodes = {{"Conv", {"x", "stem"}, {"first"}, {pads}},
                {"Relu", {"first"}, {"rectified"}},
                {"Conv", {"rectified", "wide"}, {"second"}, {pads}},
                {"Add", {"second", "rectified"}, {"joined"}},
                {"GlobalAveragePool", {"joined"}, {"pooled"}},
                {"Flatten", {"pooled"}, {"features"}},
                {"MatMul", {"features", "head"}, {"product"}},
                {"ReduceSum", {"x"}, {"total"}, {{"keepdims", std::int64_t{0}}}},
                {"Greater", {"total", "zero"}, {"is_bright"}},
                {"If", {"is_bright"}, {"y"}, {{"then_branch", branch("Tanh")}, {"else_branch", branch("Neg")}}}}};
  return detail::ModelAccess::make(std::move(source), "test", options);
}

}  // namespace tenslet::testing
