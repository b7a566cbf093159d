#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "tenslet/nn/layers/containers.h"
#include "tenslet/nn/layers/dense.h"
#include "tenslet/nn/layers/normalization.h"
#include "tenslet/nn/module.h"
#include "tenslet/unary.h"

// Attention and the transformer's encoder. A sequence is [L, N, features], or [N, L, features] with `batch_first`, or
// [L, features] for one alone, which drops N from the masks too. A mask is either bool, and true where a query may NOT
// look, or floating, and added to the scores. A query that sees no key attends to nothing, and gives no NaN. A shape
// that does not fit is a ShapeError, and a dtype other than the weights' a DTypeError.

namespace tenslet::nn {

struct MultiheadAttentionOptions {
  /// Applies to the attention weights, while training.
  double dropout = 0;
  bool bias = true;
  /// Appends a learned key and value to each sequence.
  bool add_bias_kv = false;
  /// Appends a key and a value of zeros.
  bool add_zero_attn = false;
  /// The features of the keys and of the values; `embed_dim` by default.
  std::optional<std::int64_t> kdim = std::nullopt;
  std::optional<std::int64_t> vdim = std::nullopt;
  bool batch_first = false;
  DType dtype = DType::float32;
};

struct AttendOptions {
  /// [N, S], for S keys.
  std::optional<Tensor> key_padding_mask = std::nullopt;
  /// Also returns the attention weights. Without them, the call is faster, and its memory linear in the lengths.
  bool need_weights = true;
  /// [L, S], or [N * num_heads, L, S].
  std::optional<Tensor> attn_mask = std::nullopt;
  /// Averages the returned weights over the heads.
  bool average_attn_weights = true;
  /// Hides the keys after each query's own position. It needs no mask, and may be combined with any.
  bool is_causal = false;
};

struct AttendResult {
  Tensor output;
  /// [N, L, S], or [N, num_heads, L, S] unless they are averaged.
  std::optional<Tensor> weights;
};

/// Attention with `num_heads` heads, between learned projections.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});

  AttendResult operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                          const AttendOptions& options = {}) const;
  /// The output of a sequence that attends to itself.
  Tensor forward(const Tensor& input) override;
  using Module::operator();
  std::string extra_repr() const override;

  /// The three projections, one above the other, if keys and values have `embed_dim` features; else the next three.
  Tensor& in_proj_weight = register_parameter("in_proj_weight", {});
  Tensor& q_proj_weight = register_parameter("q_proj_weight", {});
  Tensor& k_proj_weight = register_parameter("k_proj_weight", {});
  Tensor& v_proj_weight = register_parameter("v_proj_weight", {});
  Tensor& in_proj_bias = register_parameter("in_proj_bias", {});
  Tensor& bias_k = register_parameter("bias_k", {});
  Tensor& bias_v = register_parameter("bias_v", {});
  Linear& out_proj;
  double dropout;

 private:
  std::int64_t embed_dim_;
  std::int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  /// Any function of a tensor, such as `silu` or `[](Tensor x) { return gelu(std::move(x)); }`.
  std::function<Tensor(Tensor)> activation = relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Normalises the input of each of the two blocks, rather than its sum with their output.
  bool norm_first = false;
  bool bias = true;
  DType dtype = DType::float32;
};

/// The masks of an encoder layer, which are those of AttendOptions.
struct EncodeOptions {
  std::optional<Tensor> src_mask = std::nullopt;
  std::optional<Tensor> src_key_padding_mask = std::nullopt;
  bool is_causal = false;
};

/// Self-attention and then two linear layers, each block with a residual connection and a normalisation.
class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerEncoderLayerOptions& options = {});

  Tensor operator()(const Tensor& src, const EncodeOptions& options = {}) const;
  Tensor forward(const Tensor& input) override { return (*this)(input); }

  MultiheadAttention& self_attn;
  Linear& linear1;
  Dropout& dropout;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  Dropout& dropout1;
  Dropout& dropout2;

 private:
  friend class TransformerEncoder;

  std::int64_t d_model_;
  std::int64_t nhead_;
  TransformerEncoderLayerOptions options_;
};

/// The masks that an encoder gives each of its layers. `mask` is their `src_mask`.
struct EncodeStackOptions {
  std::optional<Tensor> mask = std::nullopt;
  std::optional<Tensor> src_key_padding_mask = std::nullopt;
  bool is_causal = false;
};

/// `num_layers` layers, each made with the arguments of `encoder_layer` and a copy of its weights, and then `norm`.
class TransformerEncoder : public Module {
 public:
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers);
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers,
                     std::shared_ptr<Module> norm);
  template <std::derived_from<Module> Norm>
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers, Norm norm)
      : TransformerEncoder(encoder_layer, num_layers, std::make_shared<Norm>(std::move(norm))) {}

  Tensor operator()(const Tensor& src, const EncodeStackOptions& options = {}) const;
  Tensor forward(const Tensor& input) override { return (*this)(input); }

  ModuleList& layers = add<ModuleList>("layers");

 private:
  Module* norm_ = nullptr;
};

}  // namespace tenslet::nn
