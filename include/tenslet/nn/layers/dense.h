#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tenslet/nn/module.h"

namespace tenslet::nn {

/// Returns its input.
class Identity : public Module {
 public:
  Tensor forward(const Tensor& input) override { return input; }
};

struct LinearOptions {
  bool bias = true;
  DType dtype = DType::float32;
};

/// `input @ weight.t() + bias`. Both start uniform within `1 / sqrt(in_features)` of zero.
class Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});
  Tensor& bias = register_parameter("bias", {});
};

struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_idx = std::nullopt;
  DType dtype = DType::float32;
};

/// Looks up rows of `weight`, which starts standard normal, at integer indices.
class Embedding : public Module {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  Tensor& weight = register_parameter("weight", {});

 private:
  std::optional<std::int64_t> padding_idx_;
};

/// While training, sets each element to zero with probability `p`, and scales the others up.
class Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5);

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  double p;
};

/// Merges the axes from `start_axis` to `end_axis`, both included, in row-major order.
class Flatten : public Module {
 public:
  explicit Flatten(std::int64_t start_axis = 1, std::int64_t end_axis = -1) : start_(start_axis), end_(end_axis) {}

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

 private:
  std::int64_t start_;
  std::int64_t end_;
};

}  // namespace tenslet::nn
